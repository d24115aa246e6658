// A table or a plot, as the kernel has drawn it. Only a marker line and a row's highlight are added
// here. `_Clickable` in renderer.py describes the model's fields.
const SETTLE_MILLISECONDS = 150;

function render({ model, el }) {
  const [body, line] = [document.createElement("div"), document.createElement("hr")];
  el.append(body, line);
  let timer;

  function draw() {
    line.style.display = model.get("marker") < 0 ? "none" : "block";
    line.style.left = `${100 * model.get("marker")}%`;
    body.classList.toggle("sparsify-stale", model.get("is_stale"));
  }

  // Highlight the picked row, and scroll to it if it is newly picked. Row 0 is the header.
  function pick() {
    body.querySelectorAll("tr").forEach((row, number) => {
      const isPicked = number > 0 && number === model.get("picked") + 1;
      if (isPicked && !row.className) body.scrollTop = row.offsetTop - body.clientHeight / 2;
      row.className = isPicked ? "sparsify-picked" : "";
    });
  }

  function fill() {
    body.innerHTML = model.get("content");
    pick();
  }

  // Report a plot's size and the theme's text colour, for which the kernel draws it.
  function tellSheet() {
    clearTimeout(timer);
    timer = setTimeout(() => {
      if (!el.clientWidth || !el.classList.contains("sparsify-plot")) return;
      const ink = getComputedStyle(el).color.match(/[\d.]+/g).slice(0, 3);
      const hex = ink.map((level) => Math.round(level).toString(16).padStart(2, "0")).join("");
      model.set("sheet", [el.clientWidth, el.clientHeight, window.devicePixelRatio, `#${hex}`]);
      model.save_changes();
    }, SETTLE_MILLISECONDS);
  }

  body.onclick = (event) => {
    const [row, box] = [event.target.closest("tr"), el.getBoundingClientRect()];
    const at = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
    if (event.target.tagName === "IMG" || row?.rowIndex) model.send({ at, row: row?.rowIndex - 1 || 0 });
  };
  const events = { content: fill, picked: pick, marker: draw, is_stale: draw };
  Object.entries(events).forEach(([name, act]) => model.on(`change:${name}`, act));
  // JupyterLab names its theme in the body's attributes.
  const observers = [new ResizeObserver(tellSheet), new MutationObserver(tellSheet)];
  observers[0].observe(el);
  observers[1].observe(document.body, { attributes: true });
  fill();
  draw();
  return () => {
    observers.forEach((observer) => observer.disconnect());
    Object.entries(events).forEach(([name, act]) => model.off(`change:${name}`, act));
  };
}

export default { render };
