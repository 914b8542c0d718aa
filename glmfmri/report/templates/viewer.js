"use strict";
// The slice viewer. viewer.py describes the packed arrays.
const MARGIN = 20; // CSS pixels around a slice, for its letters
const LARGEST = { width: 860, height: 270 };
const ENDS = [["L", "R"], ["P", "A"], ["I", "S"]];
const volumes = JSON.parse(document.getElementById("volumes").textContent);

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (c) => c.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

const transform = (rows, p) => rows.map((r) => r[0] * p[0] + r[1] * p[1] + r[2] * p[2] + r[3]);
const offset = (shape, p) => (p[0] * shape[1] + p[1]) * shape[2] + p[2];
// Halves go to the even neighbour, as they do in the tables.
const rounded = (x) => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : x);
const signed = (x, digits) => (Number(x.toFixed(digits)) + 0).toFixed(digits).replace("-", "−");

// Enter and the space bar act as a click. Every other key, such as Tab, keeps its own meaning.
function clickOnKey(element) {
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    element.click();
  });
}

class Viewer {
  static async open(element) {
    const map = JSON.parse(element.querySelector("script").textContent);
    const volume = volumes[map.volume];
    volume.grey ??= unpack(volume.background);
    const [grey, state, bytes] = await Promise.all([volume.grey, unpack(map.state), unpack(map.values)]);
    const values = new Float32Array(state.length), count = bytes.length / 2;
    for (let k = 0, next = 0; k < state.length; k++) {
      if (!state[k]) continue;
      values[k] = (((bytes[next] | (bytes[count + next] << 8)) << 16) >> 16) / 10 ** map.digits;
      next++;
    }
    return new Viewer(element, { map, volume, grey, state, values });
  }

  constructor(element, data) {
    Object.assign(this, data, { element, at: [...data.map.start] });
    this.digits = Math.max(this.map.digits, 0);
    this.byHand = element.querySelector("[type=checkbox]");
    this.slider = element.querySelector("[type=range]");
    Object.assign(this.slider, { max: this.map.top, value: this.map.low || this.map.top / 2 });
    this.typed = element.querySelector("[type=number]");
    this.byHand.oninput = this.slider.oninput = () => {
      this.typed.value = this.byHand.checked ? Number(this.slider.value).toFixed(this.digits) : "";
      this.draw();
    };
    this.typed.oninput = () => {
      this.byHand.checked = this.typed.value !== "";
      if (this.byHand.checked) this.slider.value = Math.abs(this.typed.value);
      this.draw();
    };

    const { shape, voxel, planes } = this.volume;
    const mm = shape.map((n, axis) => n * voxel[axis]);
    const axes = planes.map((axis) => [axis, ...[0, 1, 2].filter((other) => other !== axis)]);
    const scale = Math.min(
      LARGEST.width / axes.reduce((sum, [, across]) => sum + mm[across], 0) * 0.92,
      LARGEST.height / Math.max(...axes.map(([, , up]) => mm[up])),
    );
    this.planes = axes.map(([axis, across, up]) =>
      this.addPlane({ axis, across, up, width: mm[across] * scale, height: mm[up] * scale }));
    this.draw();
    element.classList.add("ready");
  }

  addPlane(plane) {
    const canvas = document.createElement("canvas"), { shape } = this.volume;
    const width = plane.width + 2 * MARGIN, height = plane.height + 2 * MARGIN;
    Object.assign(canvas, { width: 2 * width, height: 2 * height, tabIndex: 0 });
    canvas.style.width = `${width}px`;
    canvas.setAttribute("aria-label", `Slice across ${"xyz"[plane.axis]}`);
    canvas.onpointerdown = canvas.onpointermove = (event) => {
      if (event.buttons !== 1) return;
      const shrunk = canvas.clientWidth / width, at = [...this.at];
      const x = (event.offsetX / shrunk - MARGIN) / plane.width;
      const y = 1 - (event.offsetY / shrunk - MARGIN) / plane.height;
      at[plane.across] = Math.floor(x * shape[plane.across]);
      at[plane.up] = Math.floor(y * shape[plane.up]);
      this.move(at);
    };
    canvas.onkeydown = (event) => {
      const step = {
        ArrowLeft: [plane.across, -1], ArrowRight: [plane.across, 1],
        ArrowDown: [plane.up, -1], ArrowUp: [plane.up, 1],
        PageDown: [plane.axis, -1], PageUp: [plane.axis, 1],
      }[event.key];
      if (!step) return;
      event.preventDefault();
      this.move(this.at.map((k, axis) => k + (axis === step[0] ? step[1] : 0)));
    };
    this.element.querySelector(".planes").append(canvas);
    return { ...plane, canvas };
  }

  move(at) {
    this.at = at.map((k, axis) => Math.max(0, Math.min(this.volume.shape[axis] - 1, Math.round(k))));
    this.draw();
  }

  // As Scale.colours in colours.py.
  colour(k, cutoff) {
    const size = Math.abs(this.values[k]), { top, thresholded } = this.map;
    const isShown = cutoff !== null ? size >= cutoff : !thresholded || this.state[k] === 2;
    if (!this.state[k] || !isShown) return [0, 0, 0, 0];
    const low = cutoff ?? this.map.low, ramp = this.volume.ramps[Number(this.values[k] < 0)];
    const share = Math.max(0, Math.min(1, (size - low) / (top - low || 1)));
    const opacity = cutoff === null && !thresholded ? Math.min(this.map.gain * share, 1) ** 2 : 1;
    return [...ramp[Math.round(share * (ramp.length - 1))], 255 * opacity];
  }

  paint(context, plane, shape, at, colourOf) {
    const width = shape[plane.across], height = shape[plane.up];
    const pixels = new ImageData(width, height), p = [...at];
    for (let row = 0; row < height; row++) {
      for (let column = 0; column < width; column++) {
        p[plane.across] = column;
        p[plane.up] = height - 1 - row;
        pixels.data.set(colourOf(offset(shape, p)), 4 * (row * width + column));
      }
    }
    const small = Object.assign(document.createElement("canvas"), { width, height });
    small.getContext("2d").putImageData(pixels, 0, 0);
    context.drawImage(small, 0, 0, plane.width, plane.height);
  }

  drawPlane(plane, cutoff) {
    const context = plane.canvas.getContext("2d"), { shape, zoom, smooth } = this.volume;
    const { width, height, across, up } = plane, grey = this.grey;
    context.setTransform(2, 0, 0, 2, 2 * MARGIN, 2 * MARGIN);
    context.clearRect(-MARGIN, -MARGIN, width + 2 * MARGIN, height + 2 * MARGIN);
    context.imageSmoothingEnabled = smooth;
    const fine = this.at.map((k, axis) => k * zoom[axis] + (zoom[axis] >> 1));
    this.paint(context, plane, shape.map((n, axis) => n * zoom[axis]), fine,
      (k) => [grey[k], grey[k], grey[k], 255]);
    context.imageSmoothingEnabled = false;
    this.paint(context, plane, shape, this.at, (k) => this.colour(k, cutoff));

    const x = ((this.at[across] + 0.5) / shape[across]) * width;
    const y = (1 - (this.at[up] + 0.5) / shape[up]) * height;
    context.strokeStyle = "#00875a";
    context.stroke(new Path2D(`M0 ${y}H${x - 6}M${x + 6} ${y}H${width}M${x} 0V${y - 6}M${x} ${y + 6}V${height}`));
    if (!this.volume.oriented) return;
    Object.assign(context, { fillStyle: "#5b6472", font: "12px sans-serif", textAlign: "center", textBaseline: "middle" });
    context.fillText(ENDS[across][0], -MARGIN / 2, height / 2);
    context.fillText(ENDS[across][1], width + MARGIN / 2, height / 2);
    context.fillText(ENDS[up][0], width / 2, height + MARGIN / 2);
    context.fillText(ENDS[up][1], width / 2, -MARGIN / 2);
  }

  draw() {
    const cutoff = this.byHand.checked ? Math.abs(this.typed.value) : null;
    this.slider.disabled = cutoff === null;
    for (const plane of this.planes) this.drawPlane(plane, cutoff);
    const k = offset(this.volume.shape, this.at), { label, thresholded } = this.map;
    const position = transform(this.volume.affine, this.at);
    const place = this.volume.oriented
      ? `${position.map((mm) => signed(rounded(mm), 0)).join(", ")} mm`
      : `voxel ${position.map((mm, axis) => Math.round(mm / this.volume.voxel[axis])).join(", ")}`;
    const fate = !thresholded ? "" : this.state[k] === 2 ? ", survives" : ", does not survive";
    const value = this.state[k] ? `${label} = ${signed(this.values[k], this.digits)}${fate}` : "no value";
    this.element.querySelector("output").textContent = `At ${place}: ${value}`;
    this.element.querySelector(".cutoff").textContent = cutoff !== null
      ? `Beyond ±${this.typed.value.replace("-", "")}, uncorrected`
      : thresholded ? "Showing what survives" : "Not thresholded";
  }
}

for (const element of document.querySelectorAll(".viewer")) {
  const opened = Viewer.open(element);
  for (const row of element.closest(".section").querySelectorAll("[data-mm]")) {
    row.onclick = async () => {
      const viewer = await opened;
      viewer.move(transform(viewer.volume.inverse, row.dataset.mm.split(" ").map(Number)));
      element.scrollIntoView({ block: "nearest" });
    };
    clickOnKey(row);
  }
}
