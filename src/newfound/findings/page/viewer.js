// A finding in its surroundings: squares drawn with a depth buffer, which needs no graphics card.
import { element } from "./gallery.js";

const FAR = -1e9;

// Wires dragging, scrolling, clicking and resizing. Offsets are from the canvas's middle.
export function steer(canvas, { drag, zoom, click, draw }) {
  let travelled = 0;
  let waiting = false;
  const offsets = (event) => [event.offsetX - canvas.clientWidth / 2, event.offsetY - canvas.clientHeight / 2];
  const redraw = () => {
    if (!waiting) requestAnimationFrame(() => ((waiting = false), draw()));
    waiting = true;
  };
  canvas.onpointerdown = (event) => ((travelled = 0), canvas.setPointerCapture(event.pointerId));
  canvas.onpointermove = (event) => {
    if (!event.buttons) return;
    travelled += Math.hypot(event.movementX, event.movementY);
    drag(event.movementX, event.movementY, event.shiftKey || event.buttons > 1);
    redraw();
  };
  canvas.onclick = (event) => travelled < 4 && click?.(...offsets(event));
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onwheel = (event) => {
    event.preventDefault();
    zoom(event.deltaY < 0 ? 1.2 : 1 / 1.2, ...offsets(event));
    redraw();
  };
  new ResizeObserver(redraw).observe(canvas);
}

const channels = (colour) => [1, 3, 5].map((start) => parseInt(colour.slice(start, start + 2), 16));

export class Viewer {
  constructor(canvas, legend, data, state) {
    Object.assign(this, { canvas, legend, data, state, flat: data.kind !== "points", scene: null });
    steer(canvas, {
      drag: (dx, dy, pan) => {
        if (pan || this.flat) Object.assign(this, { x: this.x + dx, y: this.y + dy });
        else Object.assign(this, { turn: this.turn + dx / 150, tilt: Math.min(Math.max(this.tilt - dy / 150, 0), 1.6) });
      },
      zoom: (factor, dx, dy) => Object.assign(this, { zoom: this.zoom * factor, x: dx + (this.x - dx) * factor, y: dy + (this.y - dy) * factor }),
      draw: () => this.draw(),
    });
  }

  show(buffer) {
    this.scene = null;
    if (buffer) {
      const count = (buffer.byteLength - 4) / 21;
      const [floats, bytes] = [new Float32Array(buffer, 0, 1 + 4 * count), new Uint8Array(buffer, 4 + 16 * count)];
      const xyz = floats.subarray(1, 1 + 3 * count);
      const reach = xyz.reduce((most, value, k) => (k % 3 < 2 ? Math.max(most, Math.abs(value)) : most), 1);
      const [closest, member] = [3, 4].map((k) => bytes.subarray(k * count, (k + 1) * count));
      this.scene = { count, spacing: floats[0], xyz, reach, score: floats.subarray(1 + 3 * count), rgb: bytes, closest, member };
      Object.assign(this, { x: 0, y: 0, zoom: 1, turn: this.flat ? 0 : 0.5, tilt: this.flat ? 0 : 0.95 });
    }
    this.canvas.dataset.elements = this.scene?.count ?? 0;
    this.recolour();
  }

  recolour(mode = this.mode) {
    this.mode = mode;
    const { data, scene } = this;
    const { threshold } = this.state;
    const pink = channels(data.unknown);
    const css = (colour) => `rgb(${colour})`;
    const entries = {
      appearance: [["this finding", data.unknown]],
      class: [...data.classes.map(({ name, colour }) => [name, colour]), ["unknown", data.unknown]],
      score: [["ordinary", css(data.stops[0])], ["near the threshold", css(data.stops[2])], ["flagged", data.unknown], ["far over it", css(data.stops[4])]],
    }[mode];
    const swatch = (colour) => ((made) => ((made.style.background = colour), made))(element("i"));
    this.legend.replaceChildren(...entries.map(([name, colour]) => element("span", {}, swatch(colour), name)));
    if (scene) {
      const known = data.classes.map(({ colour }) => channels(colour));
      const edges = [0, 0.5, 1, 1, 3].map((share) => share * threshold);
      const ramp = (score, k) => {
        const stop = score > threshold ? 3 : score > edges[1] ? 1 : 0;
        const along = Math.min((score - edges[stop]) / (edges[stop + 1] - edges[stop]), 1);
        return data.stops[stop][k] + along * (data.stops[stop + 1][k] - data.stops[stop][k]);
      };
      const tint = this.flat ? 0 : 0.55;
      const colour = {
        appearance: (i, k) => scene.rgb[3 * i + k] + scene.member[i] * tint * (pink[k] - scene.rgb[3 * i + k]),
        class: (i, k) => (scene.score[i] > threshold ? pink : (known[scene.closest[i]] ?? pink))[k],
        score: (i, k) => ramp(scene.score[i], k),
      }[mode];
      this.colours = new Uint8Array(3 * scene.count).map((_, at) => colour((at / 3) | 0, at % 3));
    }
    this.draw();
  }

  draw() {
    const { canvas, scene } = this;
    const [width, height] = [(canvas.width = canvas.clientWidth), (canvas.height = canvas.clientHeight)];
    if (!scene || !width || !height) return;
    const scale = (this.zoom * Math.min(width, height * (this.flat ? 1 : 1.4))) / (scene.reach * (this.flat ? 2.05 : 2.6));
    const size = Math.min(Math.ceil(scale * scene.spacing * (this.flat ? 1 : 1.25)), 200);
    const [cos, sin, upright, leaning] = [Math.cos(this.turn), Math.sin(this.turn), Math.cos(this.tilt), Math.sin(this.tilt)];
    const depths = new Float32Array(width * height).fill(FAR);
    const seen = new Int32Array(width * height);
    for (let i = 0; i < scene.count; i++) {
      const x = scene.xyz[3 * i], y = scene.xyz[3 * i + 1], z = scene.xyz[3 * i + 2];
      const away = x * sin + y * cos;
      const left = Math.round(width / 2 + this.x + (x * cos - y * sin) * scale - size / 2);
      const top = Math.round(height / 2 + this.y - (away * upright + z * leaning) * scale - size / 2);
      const depth = z * upright - away * leaning;
      for (let row = Math.max(top, 0); row < Math.min(top + size, height); row++) {
        for (let at = row * width + Math.max(left, 0), end = row * width + Math.min(left + size, width); at < end; at++) {
          if (depth > depths[at]) (depths[at] = depth), (seen[at] = i);
        }
      }
    }
    const image = new ImageData(width, height);
    const pink = channels(this.data.unknown);
    const around = [-2, 2, -2 * width, 2 * width];
    for (let at = 0; at < depths.length; at++) {
      if (depths[at] === FAR) continue;
      let shadow = 0; // whatever stands in front of a point darkens it, which shows shape without normals
      let rim = false;
      for (const step of around) {
        if (!(depths[at + step] > FAR)) continue;
        shadow += Math.min(Math.max(depths[at + step] - depths[at], 0), 6);
        rim ||= this.flat && scene.member[seen[at + step]] > scene.member[seen[at]];
      }
      const light = 1 / (1 + 0.09 * shadow);
      for (let k = 0; k < 3; k++) image.data[4 * at + k] = rim ? pink[k] : this.colours[3 * seen[at] + k] * light;
      image.data[4 * at + 3] = 255;
    }
    canvas.getContext("2d").putImageData(image, 0, 0);
  }
}
