// One picture, or two on either side of a dividing line (the curtain), with zoom and pan. The
// kernel sends only what is in view. `CanvasWidget` in stage.py describes the model's fields.

// The radius of the curtain's handle, in CSS pixels.
const GRIP = 10;
// The colour bar's width, and the room above and below it, in CSS pixels.
const BAR = { width: 12, margin: 60 };
const ELLIPSE_POINTS = 24;
// The kernel is told of a pan or a zoom once it has paused for this long.
const SETTLE_MILLISECONDS = 120;

// Return a side, or its regions, with the PNG at its `url` decoded as `image`.
async function decoded(layer) {
  if (!layer?.url) return layer;
  const image = new Image();
  image.src = layer.url;
  await image.decode();
  return { ...layer, image, regions: await decoded(layer.regions) };
}

// Put the newest still picture in the cell's output. Once the page has been reloaded, the kernel
// can no longer update that output, but JupyterLab's model of the notebook still can.
function updateStill(model) {
  const [data, name] = [model.get("still"), model.get("still_class")];
  for (const { outputs } of model.widget_manager?.context?.model?.cells ?? []) {
    for (let number = 0; number < (outputs?.length ?? 0); number++) {
      const html = String(outputs.get(number).data["text/html"]);
      if (data["text/html"] && html.includes(name) && html !== data["text/html"]) {
        outputs.set(number, { output_type: "display_data", data, metadata: {} });
      }
    }
  }
}

function render({ model, el }) {
  const canvas = document.createElement("canvas");
  canvas.className = "sparsify-canvas";
  canvas.tabIndex = 0;
  canvas.title = "Drag to pan, or drag the curtain. Click, then scroll to zoom.";
  el.classList.add("sparsify-view");
  // The still picture is for a notebook that is read with no kernel, so a live canvas hides it.
  const still = `.${model.get("still_class")}`;
  const hiding = `${still}, .jp-OutputArea-child:has(${still}) { display: none !important; }`;
  el.append(canvas, Object.assign(document.createElement("style"), { textContent: hiding }));
  const context = canvas.getContext("2d");
  // `zoom` is in CSS pixels for each column; null fits the whole plane. `y` and `x` are the row and
  // the column at the centre. `curtain` is a fraction of the width.
  const state = { zoom: null, y: 0, x: 0, curtain: 0.5, sides: [], shape: "" };
  let timer, drag, newestFrame = 0;

  const frame = () => model.get("frame");
  const width = () => canvas.clientWidth || 1;
  const height = () => canvas.clientHeight || 1;
  // The zoom at which the whole plane fits.
  const fitting = () =>
    Math.min(width() / frame().shape[1], height() / (frame().shape[0] * frame().aspect));

  // The row and the column at the centre, and a pixel's width and height on the canvas.
  function camera() {
    const [rows, columns] = frame().shape;
    const view = state.zoom ? state : { zoom: fitting(), y: rows / 2, x: columns / 2 };
    return { y: view.y, x: view.x, across: view.zoom, down: view.zoom * frame().aspect };
  }

  // Convert a position on the canvas to the image's [row, column].
  function toImage(top, left) {
    const c = camera();
    return [c.y + (top - height() / 2) / c.down, c.x + (left - width() / 2) / c.across];
  }

  // Convert a box in the image's pixels to [left, top, width, height] on the canvas.
  function toScreen([top, bottom, left, right]) {
    const c = camera();
    const corner = [(left - c.x) * c.across + width() / 2, (top - c.y) * c.down + height() / 2];
    return [...corner, (right - left) * c.across, (bottom - top) * c.down];
  }

  // Write `text` on a dark ground. With a `share` of 0 it starts at `left`, and with 1 it ends
  // there. A text that is wider than `most` is broken at its commas and colons.
  function label(text, left, top, share, most = width() / state.sides.length - 12) {
    context.font = "13px sans-serif";
    const lines = [];
    for (const part of text.split(/(?<=[,:]) /)) {
      const joined = `${lines.at(-1)} ${part}`;
      const fits = lines.length && context.measureText(joined).width + 10 <= most;
      lines.splice(lines.length - Number(fits), 1, fits ? joined : part);
    }
    lines.forEach((line, number) => {
      const size = Math.min(context.measureText(line).width + 10, most);
      context.fillStyle = "rgba(0, 0, 0, 0.65)";
      context.fillRect(left - share * size, top + 20 * number, size, 20);
      context.fillStyle = "white";
      context.fillText(line, left - share * size + 5, top + 20 * number + 15, size - 10);
    });
  }

  function drawBar({ stops, low, high, unit }) {
    const [left, top, bottom] = [width() - BAR.width - 6, BAR.margin + 14, height() - BAR.margin];
    const gradient = context.createLinearGradient(0, bottom, 0, top);
    stops.forEach((colour, number) => gradient.addColorStop(number / (stops.length - 1), colour));
    context.fillStyle = gradient;
    context.fillRect(left, top, BAR.width, bottom - top);
    context.strokeStyle = "white";
    context.strokeRect(left, top, BAR.width, bottom - top);
    label(high, width() - 6, top - 23, 1);
    label(`${low} ${unit}`, width() - 6, bottom + 4, 1);
  }

  function drawRegions({ image, box, names }) {
    context.drawImage(image, ...toScreen(box));
    context.font = "bold 12px sans-serif";
    context.strokeStyle = "black";
    context.lineWidth = 3;
    for (const [name, colour, row, column] of names) {
      const [left, top] = toScreen([row, row, column, column]);
      context.fillStyle = colour;
      context.strokeText(name, left, top + 4);
      context.fillText(name, left, top + 4);
    }
  }

  // Return the corners of the shape that a drag has drawn, as the image's rows and columns.
  function outline({ pen, points }) {
    if (pen === "freehand") return points;
    const [[top, left], [bottom, right]] = [points[0], points.at(-1)];
    if (pen === "rectangle") return [[top, left], [top, right], [bottom, right], [bottom, left]];
    return Array.from({ length: ELLIPSE_POINTS }, (_, number) => {
      const angle = (2 * Math.PI * number) / ELLIPSE_POINTS;
      const [down, across] = [1 + Math.sin(angle), 1 + Math.cos(angle)];
      return [top + (down * (bottom - top)) / 2, left + (across * (right - left)) / 2];
    });
  }

  function draw() {
    const ratio = window.devicePixelRatio;
    canvas.width = width() * ratio;
    canvas.height = height() * ratio;
    context.scale(ratio, ratio);
    context.imageSmoothingEnabled = false;
    const split = state.curtain * width();
    state.sides.forEach((side, number) => {
      context.save();
      context.beginPath();
      const end = number + 1 < state.sides.length ? split : width();
      context.rect(number ? split : 0, 0, end, height());
      context.clip();
      if (side.image) context.drawImage(side.image, ...toScreen(side.box));
      if (side.regions) drawRegions(side.regions);
      context.restore();
    });
    state.sides.forEach((side, number) => label(side.title, number ? width() - 6 : 6, 6, number));
    const bar = state.sides.findLast((side) => side.bar)?.bar;
    if (bar) drawBar(bar);
    if (state.sides.length > 1) {
      context.fillStyle = "white";
      context.fillRect(split - 1, 0, 2, height());
      context.beginPath();
      context.arc(split, height() / 2, GRIP, 0, 2 * Math.PI);
      context.fill();
    }
    context.strokeStyle = "#f28e2b";
    context.lineWidth = 2;
    if (model.get("mark").length) {
      const [left, top, across, down] = toScreen(model.get("mark"));
      context.strokeRect(left - 3, top - 3, across + 6, down + 6);
    }
    if (drag?.pen) {
      context.beginPath();
      for (const [row, column] of outline(drag)) context.lineTo(...toScreen([row, row, column, column]));
      context.closePath();
      context.stroke();
    }
  }

  // Draw at once, and ask the kernel for the pixels of the new viewport when the view has settled.
  function moved() {
    draw();
    clearTimeout(timer);
    timer = setTimeout(() => {
      const [[top, left], [bottom, right]] = [toImage(0, 0), toImage(height(), width())];
      model.set("viewport", [top, bottom, left, right, width() * window.devicePixelRatio]);
      model.save_changes();
    }, SETTLE_MILLISECONDS);
  }

  // Draw the marked box, and pan to it if it is out of view.
  function mark() {
    if (!model.get("mark").length) return draw();
    const [left, top, across, down] = toScreen(model.get("mark"));
    if (left + across > 0 && top + down > 0 && left < width() && top < height()) return draw();
    [state.y, state.x] = toImage(top + down / 2, left + across / 2);
    moved();
  }

  // Show the kernel's frame, unless a newer one arrives while it is decoded. A plane of another
  // shape resets the zoom.
  async function receive() {
    const thisFrame = ++newestFrame;
    const sides = await Promise.all(frame().sides.map(decoded));
    if (thisFrame !== newestFrame) return;
    state.sides = sides;
    canvas.setAttribute("aria-label", sides.map((side) => side.title).join(" | "));
    if (state.shape === String(frame().shape)) return draw();
    Object.assign(state, { shape: String(frame().shape), zoom: null });
    moved();
  }

  // Zoom by `factor`, and keep the pixel at this position on the canvas in its place.
  function zoom(factor, top = height() / 2, left = width() / 2) {
    const [y, x] = toImage(top, left);
    state.zoom = Math.min(Math.max(camera().across * factor, fitting() / 2), 64);
    state.y = y - (top - height() / 2) / (state.zoom * frame().aspect);
    state.x = x - (left - width() / 2) / state.zoom;
    moved();
  }

  const onCurtain = (event) =>
    state.sides.length > 1 && Math.abs(event.offsetX - state.curtain * width()) <= GRIP;

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    drag = { curtain: onCurtain(event), top: event.offsetY, left: event.offsetX, from: camera() };
    drag.pen = drag.curtain ? "" : model.get("pen");
    drag.points = [toImage(event.offsetY, event.offsetX)];
  };
  canvas.onpointermove = (event) => {
    if (!drag) return void (canvas.style.cursor = onCurtain(event) ? "ew-resize" : "crosshair");
    const [down, across] = [event.offsetY - drag.top, event.offsetX - drag.left];
    drag.moved ||= Math.hypot(down, across) > 3;
    if (drag.curtain) {
      state.curtain = Math.min(Math.max(event.offsetX / width(), 0), 1);
      draw();
    } else if (drag.pen) {
      const point = toImage(event.offsetY, event.offsetX);
      const [row, column] = drag.points.at(-1);
      const isNew = drag.pen !== "freehand" || Math.hypot(point[0] - row, point[1] - column) >= 1;
      if (isNew) drag.points.push(point);
      draw();
    } else if (drag.moved) {
      const { y, x, down: high, across: wide } = drag.from;
      Object.assign(state, { zoom: wide, y: y - down / high, x: x - across / wide });
      moved();
    }
  };
  canvas.onpointerup = (event) => {
    if (!drag) return;
    const side = Number(drag.left > state.curtain * width());
    if (drag.moved && drag.pen) model.send({ outline: outline(drag), side });
    if (!drag.moved && !drag.curtain) model.send({ click: drag.points[0], side });
    drag = null;
    draw();
  };
  // Until the canvas is clicked, the wheel scrolls the page, unless Ctrl is held.
  canvas.onwheel = (event) => {
    if (document.activeElement !== canvas && !event.ctrlKey) return;
    event.preventDefault();
    zoom(event.deltaY < 0 ? 1.25 : 0.8, event.offsetY, event.offsetX);
  };

  const buttons = document.createElement("div");
  const fit = () => ((state.zoom = null), moved());
  for (const [text, act] of [["+", () => zoom(1.6)], ["−", () => zoom(1 / 1.6)], ["Fit", fit]]) {
    buttons.append(Object.assign(document.createElement("button"), { textContent: text, onclick: act }));
  }
  el.append(buttons);

  const copy = (message) => navigator.clipboard?.writeText(message.copy).catch(() => {});
  const events = {
    "change:frame": receive,
    "change:mark": mark,
    "change:is_stale": () => canvas.classList.toggle("sparsify-stale", model.get("is_stale")),
    "change:still": () => updateStill(model),
    "msg:custom": copy,
  };
  Object.entries(events).forEach(([name, act]) => model.on(name, act));
  const resizing = new ResizeObserver(() => canvas.clientWidth && moved());
  resizing.observe(canvas);
  receive();
  updateStill(model);
  return () => {
    resizing.disconnect();
    Object.entries(events).forEach(([name, act]) => model.off(name, act));
  };
}

export default { render };
