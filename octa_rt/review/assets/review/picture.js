// From a slab's bytes to the pixels on view.

/** Keeps a canvas off the graphics card, where it would wait for the 3D view. */
export const IN_MEMORY = { willReadFrequently: true };
export const [LEFT_OUT, MASK_TINT] = [
  [110, 20, 20],
  [10, 50, 125],
];

const SAMPLES = 2000;
const GOLDEN_STEP = 0.6180339887; // Spreads the samples evenly, and out of step with the rows.

/** Draws on `canvas` the first of the `layers` in `bytes`, tinted by the "mask" or "region" that may follow it. */
export function develop(canvas, bytes, layers, [height, width], gain) {
  const [image, count] = [new ImageData(width, height), width * height];
  const [mask, region] = ["mask", "region"].map((name) => {
    const at = layers.indexOf(name, 1);
    return at > 0 && bytes.subarray(at * count, (at + 1) * count);
  });
  // A maximum over speckle is grey even where there is no vessel, so the darkest few per cent become black.
  const sample = Uint8Array.from({ length: SAMPLES }, (_, i) => bytes[Math.floor(((i * GOLDEN_STEP) % 1) * count)]);
  const black = Math.min(sample.sort()[SAMPLES / 50], 128);
  const [pixels, factor] = [image.data, (gain * 255) / (255 - black)];
  for (let i = 0; i < count; i++) {
    const grey = Math.max(bytes[i] - black, 0) * factor;
    const tint = region && !region[i] ? LEFT_OUT : mask[i] && MASK_TINT;
    for (let channel = 0; channel < 3; channel++) pixels[4 * i + channel] = tint ? grey / 2 + tint[channel] : grey;
    pixels[4 * i + 3] = 255;
  }
  Object.assign(canvas, { width, height }).getContext("2d", IN_MEMORY).putImageData(image, 0, 0);
}
