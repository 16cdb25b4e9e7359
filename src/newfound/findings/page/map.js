// The overview: each input's picture, with a box round each finding.
import { steer } from "./viewer.js";

export class FindingsMap {
  constructor(canvas, data, state, select) {
    Object.assign(this, { canvas, data, state, images: new Map(), x: 0, y: 0, span: 1 });
    steer(canvas, {
      drag: (dx, dy) => Object.assign(this, { x: this.x - dx / this.scale, y: this.y + dy / this.scale }),
      zoom: (factor, dx, dy) => {
        const shift = (1 - 1 / factor) / this.scale;
        Object.assign(this, { x: this.x + dx * shift, y: this.y - dy * shift, span: this.span / factor });
      },
      click: (dx, dy) => {
        const [x, y] = [this.x + dx / this.scale, this.y - dy / this.scale];
        const away = ({ box }) => Math.hypot((box[0] + box[2]) / 2 - x, (box[1] + box[3]) / 2 - y);
        const near = state.groups.flat().filter(({ box }) => holds(box, x, y, 8 / this.scale));
        if (near.length) select(near.reduce((a, b) => (away(a) <= away(b) ? a : b)));
      },
      draw: () => this.draw(false),
    });
  }

  get scale() {
    return Math.min(this.canvas.clientWidth, this.canvas.clientHeight) / this.span;
  }

  frame(boxes) {
    if (!boxes.length) return;
    const [west, south, east, north] = [0, 1, 2, 3].map((k) => boxes.map((box) => box[k]).reduce((a, b) => (k < 2 ? Math.min(a, b) : Math.max(a, b))));
    const wide = Math.max(1, this.canvas.clientWidth / this.canvas.clientHeight);
    Object.assign(this, { x: (west + east) / 2, y: (south + north) / 2, span: 1.06 * Math.max((east - west) / wide, north - south) || 1 });
  }

  fit() {
    this.frame(this.data.inputs.map(({ box }) => box));
    this.draw(false);
  }

  // Inputs may lie far apart, so the map follows the selection to its own input and those that touch it.
  follow([west, south, east, north]) {
    const [x, y] = [(west + east) / 2, (south + north) / 2];
    const inView = Math.abs(x - this.x) * this.scale < this.canvas.clientWidth / 2 && Math.abs(y - this.y) * this.scale < this.canvas.clientHeight / 2;
    if (inView && this.followed) return;
    const boxes = this.data.inputs.map(({ box }) => box);
    this.frame(boxes.filter((box) => holds(box, x, y, (box[2] - box[0]) * (this.data.crs ? 1 : 0))));
    this.followed = true;
  }

  draw(follow) {
    const { canvas, state } = this;
    if (follow && state.selected) this.follow(state.selected.box);
    Object.assign(canvas, { width: canvas.clientWidth, height: canvas.clientHeight });
    const pen = canvas.getContext("2d");
    const place = ([west, south, east, north], least = 0) => {
      const [width, height] = [east - west, north - south].map((length) => Math.max(length * this.scale, least));
      const [x, y] = [(west + east) / 2 - this.x, this.y - (south + north) / 2].map((offset) => offset * this.scale);
      return [canvas.width / 2 + x - width / 2, canvas.height / 2 + y - height / 2, width, height];
    };
    pen.fillStyle = "#c9cbc6";
    for (const { id, box } of this.data.inputs) {
      const [x, y, width, height] = place(box, 3);
      pen.fillRect(x, y, width, height);
      if (width < 24 || x > canvas.width || y > canvas.height || x + width < 0 || y + height < 0) continue;
      if (!this.images.has(id)) this.images.set(id, Object.assign(new Image(), { src: `overview/${id}`, onload: () => this.draw(false) }));
      if (this.images.get(id).naturalWidth) pen.drawImage(this.images.get(id), x, y, width, height);
    }
    pen.lineWidth = 1.5;
    for (const { box, label } of state.groups.flat()) {
      pen.strokeStyle = label === "dismissed" ? "#8b8f98" : label ? "#19d27c" : this.data.unknown;
      pen.strokeRect(...place(box, 3));
    }
    if (!state.selected) return;
    for (const [lineWidth, strokeStyle] of [[5, "white"], [2.5, this.data.unknown]]) {
      Object.assign(pen, { lineWidth, strokeStyle }).strokeRect(...place(state.selected.box, 8));
    }
  }
}

function holds([west, south, east, north], x, y, margin) {
  return x >= west - margin && x <= east + margin && y >= south - margin && y <= north + margin;
}
