// The wheel, drags and clicks on the slices.

const DRAG_PIXELS = 4;
const NOTCH_PIXELS = 30; // A wheel's notch is one slice, and so is a short stroke on a touchpad.
const LINE_PIXELS = 33;

export function listen(slices, onClick) {
  const { canvas } = slices;
  let [pressed, rolled] = [undefined, 0];
  const roll = (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? LINE_PIXELS : 1);
    if (event.ctrlKey || event.metaKey || slices.sliceCount === 1) {
      slices.zoomBy(Math.exp(-Math.max(-25, Math.min(25, pixels)) / 100), event.offsetX, event.offsetY);
      return;
    }
    rolled += pixels;
    if (Math.abs(rolled) < NOTCH_PIXELS) return;
    slices.goTo(slices.index + Math.sign(rolled));
    rolled = 0;
  };
  canvas.addEventListener("wheel", roll, { passive: false });
  canvas.addEventListener("pointerdown", ({ pointerId, offsetX, offsetY }) => {
    canvas.setPointerCapture(pointerId);
    pressed = { left: offsetX, top: offsetY, point: slices.pointAt(offsetX, offsetY) };
  });
  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    if (!pressed) return;
    pressed.isDrag ||= Math.hypot(offsetX - pressed.left, offsetY - pressed.top) > DRAG_PIXELS;
    if (!pressed.isDrag) return;
    const under = slices.pointAt(offsetX, offsetY);
    const centre = slices.middle.map((value, axis) =>
      axis === slices.axis ? value : value + pressed.point[axis] - under[axis],
    );
    slices.set({ centre, zoom: slices.scale });
  });
  canvas.addEventListener("pointerup", ({ button, offsetX, offsetY, shiftKey }) => {
    // Firefox forgets an event's offsets once it has been handled, and a click may have to wait for its turn.
    if (pressed && !pressed.isDrag && button === 0 && slices.isLoaded) onClick({ offsetX, offsetY, shiftKey });
    pressed = undefined;
  });
}
