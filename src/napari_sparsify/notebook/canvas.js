// Two pictures behind a curtain, with zoom and pan. The kernel sends only what is in view.
const HEIGHT = 460;
const GRIP = 10;
const SETTLE_MILLISECONDS = 120;

function render({ model, el }) {
  const canvas = document.createElement("canvas");
  canvas.className = "sparsify-canvas";
  canvas.tabIndex = 0;
  canvas.title = "Drag to pan, or drag the curtain. Click, then scroll to zoom.";
  el.classList.add("sparsify-view");
  el.append(canvas);
  const context = canvas.getContext("2d");
  // `zoom` is in screen pixels a column; null fits the whole plane.
  const state = { zoom: null, y: 0, x: 0, curtain: 0.5, sides: [], shape: "" };
  let timer, drag, arrived = 0;

  const frame = () => model.get("frame");
  const width = () => canvas.clientWidth || 1;
  const fitting = () =>
    Math.min(width() / frame().shape[1], HEIGHT / (frame().shape[0] * frame().aspect));

  function camera() {
    const [rows, columns] = frame().shape;
    const own = state.zoom ? state : { zoom: fitting(), y: rows / 2, x: columns / 2 };
    return { y: own.y, x: own.x, across: own.zoom, down: own.zoom * frame().aspect };
  }

  function toImage(top, left) {
    const c = camera();
    return [c.y + (top - HEIGHT / 2) / c.down, c.x + (left - width() / 2) / c.across];
  }

  function toScreen([top, bottom, left, right]) {
    const c = camera();
    const corner = [(left - c.x) * c.across + width() / 2, (top - c.y) * c.down + HEIGHT / 2];
    return [...corner, (right - left) * c.across, (bottom - top) * c.down];
  }

  function label(text, left, alignment) {
    context.font = "13px sans-serif";
    const size = context.measureText(text).width + 12;
    const start = alignment === "right" ? left - size : left;
    context.fillStyle = "rgba(0, 0, 0, 0.65)";
    context.fillRect(start, 6, size, 22);
    context.fillStyle = "white";
    context.fillText(text, start + 6, 22);
  }

  function draw() {
    const ratio = window.devicePixelRatio;
    canvas.width = width() * ratio;
    canvas.height = HEIGHT * ratio;
    context.scale(ratio, ratio);
    context.imageSmoothingEnabled = false;
    const split = state.curtain * width();
    state.sides.forEach((side, number) => {
      context.save();
      context.beginPath();
      context.rect(number ? split : 0, 0, width(), HEIGHT);
      context.clip();
      if (side.image) context.drawImage(side.image, ...toScreen(side.box));
      context.restore();
      label(side.title, number ? width() - 6 : 6, number ? "right" : "left");
    });
    if (state.sides.length > 1) {
      context.fillStyle = "white";
      context.fillRect(split - 1, 0, 2, HEIGHT);
      context.beginPath();
      context.arc(split, HEIGHT / 2, GRIP, 0, 2 * Math.PI);
      context.fill();
    }
    if (model.get("mark").length) {
      context.strokeStyle = "#f28e2b";
      context.lineWidth = 2;
      context.strokeRect(...toScreen(model.get("mark")));
    }
  }

  function moved() {
    draw();
    clearTimeout(timer);
    timer = setTimeout(() => {
      const [[top, left], [bottom, right]] = [toImage(0, 0), toImage(HEIGHT, width())];
      model.set("view", [top, bottom, left, right, width() * window.devicePixelRatio]);
      model.save_changes();
    }, SETTLE_MILLISECONDS);
  }

  async function receive() {
    const own = ++arrived;
    const sides = await Promise.all(
      frame().sides.map(async (side) => {
        if (!side.url) return side;
        const image = new Image();
        image.src = side.url;
        await image.decode();
        return { ...side, image };
      }),
    );
    if (own !== arrived) return;
    state.sides = sides;
    canvas.setAttribute("aria-label", sides.map((side) => side.title).join(" | "));
    if (state.shape === String(frame().shape)) return draw();
    Object.assign(state, { shape: String(frame().shape), zoom: null });
    moved();
  }

  function zoom(factor, top = HEIGHT / 2, left = width() / 2) {
    const [y, x] = toImage(top, left);
    state.zoom = Math.min(Math.max(camera().across * factor, fitting() / 2), 64);
    state.y = y - (top - HEIGHT / 2) / (state.zoom * frame().aspect);
    state.x = x - (left - width() / 2) / state.zoom;
    moved();
  }

  const onCurtain = (event) =>
    state.sides.length > 1 && Math.abs(event.offsetX - state.curtain * width()) <= GRIP;

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    drag = { curtain: onCurtain(event), top: event.offsetY, left: event.offsetX, from: camera() };
  };
  canvas.onpointermove = (event) => {
    if (!drag) return void (canvas.style.cursor = onCurtain(event) ? "ew-resize" : "crosshair");
    const [down, across] = [event.offsetY - drag.top, event.offsetX - drag.left];
    drag.moved ||= Math.hypot(down, across) > 3;
    if (drag.curtain) {
      state.curtain = Math.min(Math.max(event.offsetX / width(), 0), 1);
      draw();
    } else if (drag.moved) {
      const { y, x, down: high, across: wide } = drag.from;
      Object.assign(state, { zoom: wide, y: y - down / high, x: x - across / wide });
      moved();
    }
  };
  canvas.onpointerup = (event) => {
    if (drag && !drag.moved && !drag.curtain) {
      model.send({ click: toImage(event.offsetY, event.offsetX) });
    }
    drag = null;
  };
  // Until it is clicked, the wheel scrolls the page.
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
  const events = { "change:frame": receive, "change:mark": draw, "msg:custom": copy };
  Object.entries(events).forEach(([name, act]) => model.on(name, act));
  const resizing = new ResizeObserver(() => canvas.clientWidth && moved());
  resizing.observe(canvas);
  receive();
  return () => {
    resizing.disconnect();
    Object.entries(events).forEach(([name, act]) => model.off(name, act));
  };
}

export default { render };
