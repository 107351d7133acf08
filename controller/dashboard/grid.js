// One square for each node, on a canvas, since a page cannot keep ten thousand elements smooth.

import { make, nodeAddress } from "./parts.js";
import { patch } from "./patch.js";

/** @typedef {{offsetX: number, offsetY: number}} Point */

/** About how tall the grid gets, in pixels, before its squares shrink. */
const HEIGHT = 260;
const LEGEND = "One square is one node. A hollow one is offline, and one with a dot has a warning. Point at one, or click it.";

export class Grid {
  canvas = make("canvas", "");
  caption = make("p", "pointed faint", LEGEND);
  /** @type {import("./api.js").Overview | undefined} */
  overview;
  /** @type {Set<number> | null} The places that a search has picked out. */
  lit = null;
  /** @type {Point | undefined} */
  pointer;
  pitch = 1;
  columns = 1;
  isDue = false;

  constructor() {
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", "The nodes by state. The causes below list them too.");
    this.canvas.onmousemove = ({ offsetX, offsetY }) => this.point({ offsetX, offsetY });
    this.canvas.onmouseleave = () => this.point(undefined);
    this.canvas.onclick = this.canvas.onauxclick = (event) => {
      const cell = this.cellAt(event);
      if (!cell || event.button > 1) return;
      if (event.button === 1 || event.ctrlKey || event.metaKey) open(nodeAddress(cell[0]), "_blank", "noopener");
      else location.hash = nodeAddress(cell[0]);
    };
    new ResizeObserver(() => this.redraw()).observe(this.caption);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.redraw());
  }

  /** @param {Point} point */
  cellAt({ offsetX, offsetY }) {
    const column = Math.floor(offsetX / this.pitch);
    return column < this.columns ? this.overview?.nodes[Math.floor(offsetY / this.pitch) * this.columns + column] : undefined;
  }

  /**
   * @param {import("./api.js").Overview} overview
   * @param {Set<number> | null} lit
   */
  show(overview, lit) {
    Object.assign(this, { overview, lit });
    this.point(this.canvas.isConnected ? this.pointer : undefined);
    this.redraw();
  }

  /** @param {Point | undefined} pointer */
  point(pointer) {
    this.pointer = pointer;
    const cell = pointer && this.cellAt(pointer);
    const cause = cell && this.overview?.causes[cell[1]];
    patch(this.caption, [cell && cause ? [cell[0], cause.state, cause.text].filter(Boolean).join(" · ") : LEGEND]);
  }

  redraw() {
    if (this.isDue) return;
    this.isDue = true;
    requestAnimationFrame(() => {
      this.isDue = false;
      const start = performance.now();
      this.draw();
      performance.clearMeasures("grid");
      performance.measure("grid", { start });
    });
  }

  draw() {
    const width = this.canvas.clientWidth;
    const pen = this.canvas.getContext("2d");
    if (!this.overview || !width || !pen) return;
    const { nodes, causes } = this.overview;
    const pitch = Math.max(4, Math.min(34, Math.floor(Math.sqrt((width * HEIGHT) / Math.max(1, nodes.length)))));
    const columns = Math.floor(width / pitch);
    const height = Math.max(1, Math.ceil(nodes.length / columns) * pitch);
    const size = pitch - Math.max(1, Math.round(pitch / 8));
    Object.assign(this, { pitch, columns });
    this.canvas.width = width * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    this.canvas.style.height = `${height}px`;
    pen.scale(devicePixelRatio, devicePixelRatio);

    const theme = getComputedStyle(this.canvas);
    /** @type {number[][][]} Each cause's dim and lit nodes. Changing the pen is what takes time. */
    const batches = causes.map(() => [[], []]);
    nodes.forEach((cell, place) => batches[cell[1]][Number(this.lit?.has(place) ?? true)].push(place));
    causes.forEach(({ state, last_state, warns }, cause) => {
      pen.fillStyle = theme.getPropertyValue(`--${last_state === "failed" ? last_state : state}`);
      batches[cause].forEach((places, isLit) => {
        pen.globalAlpha = isLit ? 1 : 0.15;
        for (const place of places) {
          const [x, y] = [(place % columns) * pitch, Math.floor(place / columns) * pitch];
          pen.fillRect(x, y, size, size);
          const rim = Math.max(1, Math.round(size / 8));
          if (state === "offline") pen.clearRect(x + rim, y + rim, size - 2 * rim, size - 2 * rim);
          // Red and green alone are not enough for every eye.
          else if (state === "failed") pen.clearRect(x + size / 4, y + (size - rim) / 2, size / 2, rim);
          else if (warns) pen.clearRect(x + size / 2 - rim, y + size / 2 - rim, 2 * rim, 2 * rim);
        }
      });
    });
  }
}
