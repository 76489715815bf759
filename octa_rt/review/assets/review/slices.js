// A slab of the volume on a canvas, with the graph over it. Points are (z, y, x) in µm.
import { develop, IN_MEMORY } from "review/picture.js";
import { DATA } from "shared/data.js";

/** A thickness that takes in any volume. */
export const ALL_SLICES_UM = 1e6;

// The volume's axes that run down and across the screen, when looking along z, y or x.
const SCREEN_AXES = [
  [1, 2],
  [0, 2],
  [0, 1],
];
const MOST_PIXELS_A_VOXEL = 60;

export class Slices {
  /** `load(query)` fetches a slab's bytes, and `overlay(context)` draws on top of it. */
  constructor(canvas, { load, overlay, onMove, onError }) {
    Object.assign(this, { canvas, load, overlay, onMove, onError });
    this.box = DATA.shape.map((n, axis) => [this.place(axis, -0.5), this.place(axis, n - 0.5)]);
    this.centre = this.box.map(([low, high]) => (low + high) / 2);
    this.cursor = [...this.centre]; // The one place that every view shows. It lies in the middle slice.
    this.revision = 0;
    this.axis = 0;
    this.thicknessUm = 30;
    this.layer = DATA.layers[0];
    this.showsMask = false;
    this.showsRegion = true;
    this.gain = 1;
    this.zoom = 0; // Screen pixels a µm. 0 fits the whole slice.
    this.picture = document.createElement("canvas");
    new ResizeObserver(() => this.paint()).observe(canvas);
  }

  place(axis, index) {
    return DATA.origin[axis] + index * DATA.spacing[axis];
  }

  get sliceCount() {
    return DATA.shape[this.axis];
  }

  get isLoaded() {
    return this.loaded?.axis === this.axis;
  }

  /** The slice in the middle of the slab. */
  get index() {
    const index = Math.round((this.centre[this.axis] - DATA.origin[this.axis]) / DATA.spacing[this.axis]);
    return Math.max(0, Math.min(this.sliceCount - 1, index));
  }

  /** What the server needs to know of the slab. */
  get slab() {
    const { axis, index } = this,
      count = Math.max(1, Math.round(this.thicknessUm / DATA.spacing[axis]));
    const start = index - Math.floor(count / 2);
    return { axis, start: Math.max(start, 0), stop: Math.min(start + count, DATA.shape[axis]) };
  }

  /** The slab's near and far side. */
  get range() {
    const { axis, start, stop } = this.slab;
    return [this.place(axis, start - 0.5), this.place(axis, stop - 0.5)];
  }

  get fittingScale() {
    const [height, width] = SCREEN_AXES[this.axis].map((axis) => this.box[axis][1] - this.box[axis][0]);
    return 0.96 * Math.min(this.canvas.clientHeight / height, this.canvas.clientWidth / width);
  }

  get scale() {
    return this.zoom || this.fittingScale;
  }

  /** A function from the point at `at` in `points` to [left, top] on the canvas. */
  get projector() {
    const [down, across] = SCREEN_AXES[this.axis],
      scale = this.scale,
      middle = this.middle;
    const left = this.canvas.clientWidth / 2 - middle[across] * scale,
      top = this.canvas.clientHeight / 2 - middle[down] * scale;
    return (points, at = 0) => [left + points[at + across] * scale, top + points[at + down] * scale];
  }

  /** The point in the middle of the canvas. */
  get middle() {
    return this.centre.map((value, axis) =>
      this.zoom || axis === this.axis ? value : (this.box[axis][0] + this.box[axis][1]) / 2,
    );
  }

  /** Whether a point, at whatever depth, falls on the canvas. */
  frames(point) {
    const [left, top] = this.projector(point);
    return left >= 0 && left <= this.canvas.clientWidth && top >= 0 && top <= this.canvas.clientHeight;
  }

  /** Whether it lies in the slab too. */
  shows(point) {
    const [near, far] = this.range;
    return point[this.axis] >= near && point[this.axis] <= far && this.frames(point);
  }

  pointAt(left, top) {
    const [down, across] = SCREEN_AXES[this.axis],
      point = this.middle;
    point[across] += (left - this.canvas.clientWidth / 2) / this.scale;
    point[down] += (top - this.canvas.clientHeight / 2) / this.scale;
    return point;
  }

  /** Set any of the view's properties, and show the outcome. */
  set(changes = {}) {
    Object.assign(this, changes);
    if ("axis" in changes) this.centre = [...this.cursor];
    if ("cursor" in changes && !("centre" in changes)) this.centre[this.axis] = this.cursor[this.axis];
    this.centre = this.centre.map((value, axis) => Math.max(this.box[axis][0], Math.min(this.box[axis][1], value)));
    this.cursor = this.frames(this.cursor) ? this.cursor.with(this.axis, this.centre[this.axis]) : this.middle;
    this.onMove();
    return this.refresh().catch(this.onError);
  }

  goTo(index) {
    return this.set({ centre: this.centre.with(this.axis, this.place(this.axis, index)) });
  }

  zoomBy(factor, left = this.canvas.clientWidth / 2, top = this.canvas.clientHeight / 2) {
    const fixed = this.pointAt(left, top),
      zoom = Math.min(this.scale * factor, MOST_PIXELS_A_VOXEL / Math.min(...DATA.spacing));
    const centre = this.middle.map((value, axis) => fixed[axis] + ((value - fixed[axis]) * this.scale) / zoom);
    return this.set({ centre, zoom: zoom > this.fittingScale ? zoom : 0 });
  }

  /** One request at a time, and then the newest, so that a spinning wheel builds no backlog. */
  async refresh() {
    if (this.loading) return;
    const layers = [this.layer, this.showsMask && "mask", this.showsRegion && "region"].filter(Boolean);
    const query = String(new URLSearchParams({ ...this.slab, layers, revision: this.revision }));
    if (query !== this.loaded?.query) {
      const { axis, range } = this;
      this.loading = true;
      try {
        this.loaded = { query, axis, range, layers, bytes: new Uint8Array(await this.load(query)) };
      } finally {
        this.loading = false;
      }
      this.develop();
      await this.refresh();
    } else if (this.gain !== this.loaded.gain) this.develop();
    else this.paint();
  }

  develop() {
    const { axis, bytes, layers } = this.loaded;
    develop(
      this.picture,
      bytes,
      layers,
      SCREEN_AXES[axis].map((own) => DATA.shape[own]),
      this.gain,
    );
    this.loaded.gain = this.gain;
    this.paint();
  }

  paint() {
    if (!this.isLoaded) return;
    const { canvas } = this,
      context = canvas.getContext("2d", IN_MEMORY),
      project = this.projector;
    Object.assign(canvas, {
      width: canvas.clientWidth * devicePixelRatio,
      height: canvas.clientHeight * devicePixelRatio,
    });
    context.scale(devicePixelRatio, devicePixelRatio);
    const [[left, top], [right, bottom]] = [0, 1].map((side) => project(this.box.map((range) => range[side])));
    context.drawImage(this.picture, left, top, right - left, bottom - top);
    this.overlay(context);
    canvas.dataset.slab = this.loaded.query;
  }

  /** Calls `visit(from, to, at)` with the canvas places of each link of `points` that meets the slab on view. */
  links(points, visit, project = this.projector) {
    const {
      axis,
      range: [near, far],
    } = this.loaded;
    for (let at = 3; at < points.length; at += 3) {
      const a = points[at - 3 + axis],
        b = points[at + axis];
      if ((a >= near || b >= near) && (a <= far || b <= far)) visit(project(points, at - 3), project(points, at), at);
    }
  }

  /** The segment within a few pixels of a place on the canvas, and its nearest point. */
  pick(segments, left, top, reach) {
    const project = this.projector;
    let found;
    for (const segment of segments) {
      this.links(
        segment.points,
        ([x0, y0], [x1, y1], at) => {
          const dx = x1 - x0,
            dy = y1 - y0;
          const part = Math.max(0, Math.min(1, ((left - x0) * dx + (top - y0) * dy) / (dx * dx + dy * dy) || 0));
          const distance = Math.hypot(x0 + part * dx - left, y0 + part * dy - top),
            row = part < 0.5 ? at - 3 : at;
          if (distance < reach)
            [reach, found] = [distance, { segment, point: Array.from(segment.points.subarray(row, row + 3)) }];
        },
        project,
      );
    }
    return found;
  }
}
