// Segments as plotly's 3D traces. Each comes with its `owners`: the segment of each of its points.

const SIDES = 6;
const LIGHTING = {
  ambient: 0.55,
  diffuse: 0.65,
  specular: 0.15,
  roughness: 0.45,
  fresnel: 0.1,
  facenormalsepsilon: 0,
  vertexnormalsepsilon: 0,
};

const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];

function unit(vector) {
  const length = Math.hypot(...vector);
  return length > 1e-6 ? vector.map((value) => value / length) : [1, 0, 0];
}

/** Also keeps the axes in view where there is no segment. */
export function markerTrace(point) {
  const [z, y, x] = [0, 1, 2].map((axis) => (point ? [point[axis]] : []));
  const marker = { size: 9, symbol: "circle-open", color: "#fff" };
  return { owners: [], trace: { type: "scatter3d", mode: "markers", x, y, z, marker, hoverinfo: "skip" } };
}

export function lineTrace(segments, color) {
  const [z, y, x, owners] = [[], [], [], []];
  for (const segment of segments) {
    // One past the end, which breaks the line.
    for (let at = 0; at <= segment.points.length; at += 3) {
      for (const [axis, values] of [z, y, x].entries()) values.push(segment.points[at + axis] ?? null);
      owners.push(segment);
    }
  }
  return { owners, trace: { type: "scatter3d", mode: "lines", x, y, z, line: { color, width: 3 }, hoverinfo: "none" } };
}

export function tubeTrace(segments, palette, shade) {
  const mesh = { x: [], y: [], z: [], i: [], j: [], k: [], intensity: [] };
  const owners = [];
  for (const segment of segments) {
    addTube(mesh, segment);
    const level = (shade(segment) + 0.5) / palette.length;
    while (owners.length < mesh.x.length) {
      owners.push(segment);
      mesh.intensity.push(level);
    }
  }
  const colorscale = [
    [0, palette[0]],
    ...palette.map((colour, at) => [(at + 0.5) / palette.length, colour]),
    [1, palette.at(-1)],
  ];
  const style = { colorscale, cmin: 0, cmax: 1, showscale: false, lighting: LIGHTING, hoverinfo: "none" };
  return { owners, trace: { type: "mesh3d", ...mesh, ...style } };
}

/** A ring of vertices round each point. A blunt cone closes each end, and rounds off the junctions. */
function addTube(mesh, { points, diameter_um }) {
  const radius = diameter_um / 2 || 1;
  const addVertex = (at, offset) => {
    mesh.z.push(points[at] + radius * offset[0]);
    mesh.y.push(points[at + 1] + radius * offset[1]);
    return mesh.x.push(points[at + 2] + radius * offset[2]) - 1;
  };
  const addTriangle = (i, j, k) => {
    mesh.i.push(i);
    mesh.j.push(j);
    mesh.k.push(k);
  };
  let across = [0.53, 0.31, 0.79]; // Carried from ring to ring, so that the tube does not twist.
  let last;
  for (let at = 0; at < points.length; at += 3) {
    const [before, after] = [Math.max(at - 3, 0), Math.min(at + 3, points.length - 3)];
    const along = unit([0, 1, 2].map((axis) => points[after + axis] - points[before + axis]));
    const up = unit(cross(along, across));
    across = cross(up, along);
    const tip =
      at === before || at === after
        ? addVertex(
            at,
            along.map((value) => (at ? 0.7 : -0.7) * value),
          )
        : undefined;
    const ring = mesh.x.length;
    for (let side = 0; side < SIDES; side++) {
      const [angle, next] = [(2 * Math.PI * side) / SIDES, (side + 1) % SIDES];
      addVertex(
        at,
        across.map((value, axis) => Math.cos(angle) * value + Math.sin(angle) * up[axis]),
      );
      if (at) {
        addTriangle(last + side, ring + side, last + next);
        addTriangle(last + next, ring + side, ring + next);
      }
      if (tip !== undefined) addTriangle(ring + (at ? next : side), ring + (at ? side : next), tip);
    }
    last = ring;
  }
}
