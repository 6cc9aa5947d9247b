"use strict";
// Names are the user's: they reach the page only as text nodes, or through `plain`.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const rows = data.designs.map((design) => design.row);
const isPipeline = (row) => row.style === "dataflow";
const [BLUE, ORANGE, GREEN, PURPLE, GREY] = ["#1f5fa8", "#c2410c", "#2f855a", "#7c4dbd", "#999999"];
const CONFIG = { responsive: true, displaylogo: false, modeBarButtonsToRemove: ["select2d", "lasso2d", "sendChartToCloud"] };

const plain = (text) => String(text).replace(/[&<>]/g, (letter) => `&#${letter.charCodeAt(0)};`);
const shown = (value) => (typeof value === "number" ? value.toLocaleString("en", { maximumFractionDigits: 4 }) : String(value));
const hover = (...lines) => lines.map(plain).join("<br>");
const title = (text) => ({ text: plain(text) });

function element(tag, text, parent) {
  const made = document.createElement(tag);
  made.textContent = text;
  parent?.append(made);
  return made;
}

function fill(select, labels, chosen) {
  select.replaceChildren(...labels.map((label) => element("option", label)));
  select.selectedIndex = chosen;
}

function layout(height, xaxis, yaxis, more) {
  const margin = { l: 80, r: 10, t: 28, b: 46 };
  return { height, margin, xaxis, yaxis, hovermode: "closest", legend: { orientation: "h", y: 1, yanchor: "bottom" }, ...more };
}

function drawFront() {
  const [x, y] = [byId("across").value, byId("up").value];
  // A logarithmic axis has no place for 0, which only the all-software design may lack.
  const isLog = (column) => rows.every((row) => row[column] > 0 || !row.area) && rows.some((row) => row[column] > 0);
  const scale = (column) => ({ title: title(column), type: isLog(column) ? "log" : "linear", exponentformat: "SI" });
  const trace = (name, wanted, marker, more) => {
    const numbers = rows.map((_, number) => number).filter((number) => wanted(rows[number], number));
    const own = numbers.map((number) => rows[number]);
    const text = own.map((row) => hover(row.design, ...row.atoms.split("+"),
      ...[...new Set([x, y, ...data.objectives, "sram_bytes"])].map((column) => `${column}: ${shown(row[column])}`)));
    return { name, x: own.map((row) => row[x]), y: own.map((row) => row[y]), customdata: numbers, text, hoverinfo: "text", mode: "markers", marker, ...more };
  };
  const isCurve = data.objectives.length === 2 && x === data.plane[0] && y === data.plane[1];
  const traces = [
    trace("dominated", (row) => !row.on_front, { color: GREY, size: 6 }),
    trace("front", (row) => row.on_front && (row.area || !isLog(x)), { color: BLUE, size: 7 }, isCurve && { mode: "lines+markers", line: { shape: "hv", width: 1 } }),
    ...(rows.some(isPipeline) ? [trace("layer pipeline", isPipeline, { color: "#15803d", size: 11, symbol: "square-open" })] : []),
    trace("chosen", (_, number) => number === byId("design").selectedIndex, { color: ORANGE, size: 15, symbol: "circle-open", line: { width: 3 } }, { hoverinfo: "skip" }),
  ];
  const software = rows.find((row) => !row.area);
  if (software && isLog(x) && !software[x] && software[y]) {
    const across = rows.map((row) => row[x]).filter(Boolean);
    const ends = [Math.min(...across), Math.max(...across)];
    traces.push({ name: "all software", x: ends, y: ends.map(() => software[y]), mode: "lines", hoverinfo: "skip", line: { color: GREY, dash: "dash", width: 1 } });
  }
  return Plotly.react("front", traces, layout(440, scale(x), scale(y), { uirevision: x + y }), CONFIG);
}

function layersOf(mapping) {
  const steps = data.graphs[mapping.graph];
  const named = mapping.layers.length > steps.length ? [[data.preload, "preload", 0], ...steps] : steps;
  let end = 0;
  return mapping.layers.map((number, position) => {
    const [operation, kernel, macs] = named[position];
    const [unit, tiling, cycles, busy_cycles, dram_bytes, bound, spans, moving] = data.layers[number];
    end += cycles;
    return { operation, kernel, unit, tiling, macs, cycles, busy_cycles, dram_bytes, bound, spans, moving, end };
  });
}

function drawTable(layers, column) {
  const columns = ["operation", "kernel", "unit", "tiling", "macs", "cycles", "busy_cycles", "dram_bytes", "bound"];
  const isNumber = (name) => typeof layers[0]?.[name] === "number";
  const order = (a, b) => (isNumber(column) ? b[column] - a[column] : a[column].localeCompare(b[column]));
  const table = byId("layers");
  table.replaceChildren();
  for (const layer of [null, ...(column ? [...layers].sort(order) : layers)]) {
    const line = element("tr", "", table);
    for (const name of columns) {
      const cell = element(layer ? "td" : "th", layer ? shown(layer[name]) : name, line);
      cell.className = isNumber(name) ? "number" : "";
      if (!layer) cell.onclick = () => drawTable(layers, name === column ? undefined : name);
    }
  }
}

function drawTimeline(layers) {
  const engines = [["host", GREY], ["load", GREEN], ["compute", BLUE], ["store", PURPLE]];
  const traces = engines.map(([name, color], kind) => {
    const span = (layer) => (kind ? layer.spans.slice(2 * kind - 2, 2 * kind) : layer.unit === "host" ? [layer.cycles, 0] : []);
    const own = layers.filter((layer) => span(layer)[0] >= 0);
    return {
      name, type: "bar", orientation: "h", hoverinfo: "text",
      marker: { color, opacity: own.map((_, number) => (number % 2 ? 0.55 : 0.9)) },
      y: own.map((layer) => (name === "compute" ? plain(layer.unit) : name)),
      base: own.map((layer) => layer.end - span(layer)[0]),
      x: own.map((layer) => span(layer)[0] - span(layer)[1]),
      hovertext: own.map((layer) => hover(layer.operation, `${name}: cycles ${span(layer).map((back) => shown(layer.end - back)).join(" to ")}`)),
    };
  });
  const axes = [{ title: title("cycles"), exponentformat: "SI", rangemode: "tozero" }, { autorange: "reversed", type: "category", fixedrange: true, automargin: true }];
  return Plotly.react("timeline", traces, layout(250, ...axes, { barmode: "overlay" }), CONFIG);
}

function drawRoofline(layers, design) {
  const products = layers.filter((layer) => layer.macs && layer.unit !== "host");
  const intensity = (layer) => layer.macs / Math.max(layer.dram_bytes, 1);
  const rate = (layer) => layer.macs / Math.max(layer.cycles, layer.busy_cycles, layer.moving);
  const traces = [["compute", BLUE], ["memory", ORANGE]].map(([bound, color]) => {
    const own = products.filter((layer) => layer.bound === bound);
    const text = own.map((layer) => hover(layer.operation, `${shown(Math.round(10 * rate(layer)) / 10)} a cycle`));
    return { name: `${bound}-bound`, x: own.map(intensity), y: own.map(rate), text, hoverinfo: "text", mode: "markers", marker: { color, size: 8, opacity: 0.75 } };
  });
  if (products.length) {
    const [peak, bus] = [design.row.macs, design.hardware.bus];
    const every = [peak / bus, ...products.map(intensity)];
    for (const [name, bytes, dash] of [["roof", bus, "solid"], ["both ways", 2 * bus, "dot"]]) {
      const x = [every.reduce((a, b) => Math.min(a, b)) / 2, peak / bytes, every.reduce((a, b) => Math.max(a, b)) * 2];
      traces.push({ name, x, y: x.map((each) => Math.min(peak, each * bytes)), mode: "lines", hoverinfo: "skip", line: { color: GREY, dash } });
    }
  }
  const axes = ["multiply-accumulates a byte over the bus", "multiply-accumulates a cycle"].map((text) => ({ title: title(text), type: "log", exponentformat: "SI" }));
  return Plotly.react("roofline", traces, layout(380, ...axes), CONFIG);
}

function drawBlocks(hardware) {
  const svg = byId("blocks");
  const add = (tag, attributes, text) => {
    const made = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
    made.textContent = text ?? "";
  };
  const box = (x, y, width, height, fill, lines) => {
    add("rect", { x, y, width, height, fill, rx: 5, stroke: "#777" });
    lines.filter(Boolean).forEach((line, number, all) => add("text", { x: x + width / 2, y: y + height / 2 + 4 + 13 * number - 6.5 * (all.length - 1) }, line));
  };
  const wire = (points, dashed) => add("polyline", { points: points.join(" "), fill: "none", stroke: "#777", "stroke-dasharray": dashed ? "4 3" : "" });
  const [MEMORY, MOVER, ATOM] = ["#fbf3cf", "#dcf1dc", "#dbe9f9"];
  const units = hardware?.units ?? [];
  const column = Math.max(215, 580 / Math.max(units.length, 1));
  const width = 20 + column * Math.max(units.length, 1);
  const height = hardware ? 300 + 40 * Math.max(...units.map((unit) => unit.memories.length)) : 60;
  svg.replaceChildren();
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  wire([160, 25, 220, 25]);
  box(10, 8, 150, 34, "#f0f0f0", ["host"]);
  box(220, 8, 360, 34, MEMORY, ["external memory"]);
  if (!hardware) return;
  add("rect", { x: 2, y: 66, width: width - 4, height: height - 68, rx: 8, fill: "none", stroke: "#bbb" });
  wire([85, 42, 85, 78], true);
  add("text", { x: 130, y: 58 }, "AXI4-Lite, irq");
  add("text", { x: 400, y: 58 }, `AXI4, ${hardware.bus} bytes a cycle`);
  [300, 500].forEach((x) => wire([x, 42, x, 140]));
  wire([170, 96, 220, 96], true);
  wire([250, 114, 250, 126, 10, 126, 10, height - 12, width - column / 2 - 5, height - 12]);
  box(20, 78, 150, 36, MOVER, ["registers", hardware.control]);
  box(220, 78, 165, 36, MOVER, ["loader", hardware.load]);
  box(415, 78, 165, 36, MOVER, ["storer", hardware.store]);
  box(20, 140, width - 30, 36, MEMORY, hardware.activations);
  units.forEach((unit, number) => {
    const [left, inner] = [20 + number * column, column - 10];
    const [, kind, parameters] = unit.lines[0].match(/^(\w+)\((.*)\)$/);
    wire([left + inner / 2, 176, left + inner / 2, height - 12]);
    box(left, 194, inner, 70, ATOM, [kind, ...(parameters.replace(/,(?=\w+(=|\([^()]*\)=))/g, " ").match(/\S.{0,29}(?=\s|$)|\S+/g) ?? []), unit.lines[1]]);
    unit.memories.forEach((lines, row) => box(left + inner / 2 - 80, 276 + 40 * row, 160, 32, MEMORY, lines));
  });
}

function choose() {
  const design = data.designs[byId("design").selectedIndex];
  const layers = layersOf(design.mappings[byId("workload").selectedIndex]);
  byId("chosen").textContent = `${design.row.design}: ${design.row.atoms}`;
  byId("figures").replaceChildren();
  for (const [column, value] of Object.entries(design.row).filter(([, value]) => typeof value !== "string" && value !== null)) {
    const pair = element("div", "", byId("figures"));
    element("dt", column, pair);
    element("dd", shown(value), pair);
  }
  drawBlocks(design.hardware);
  drawTable(layers);
  return Promise.all([drawFront(), drawRoofline(layers, design), drawTimeline(layers)]);
}

const columns = Object.keys(rows[0]).filter((column) => typeof rows[0][column] === "number");
const cycles = (row) => row.steady_cycles ?? row.latency_cycles;
const fastest = rows.reduce((best, row, number) => (cycles(row) < cycles(rows[best]) ? number : best), 0);
fill(byId("across"), columns, columns.indexOf(data.plane[0]));
fill(byId("up"), columns, columns.indexOf(data.plane[1]));
fill(byId("design"), rows.map((row) => `${row.design}, area ${shown(row.area)}`), fastest);
fill(byId("workload"), data.designs[0].mappings.map((mapping) => mapping.name), 0);
byId("workload").parentElement.hidden = data.designs[0].mappings.length < 2;
byId("across").onchange = byId("up").onchange = drawFront;
byId("design").onchange = byId("workload").onchange = choose;
byId("summary").textContent = `${shown(rows.length)} designs from ${shown(data.summary.hardware_sets)} hardware sets. ` +
  `${data.shown} This is the front of ${data.objectives.join(", ")}. Click a point.`;
byId("notes").textContent = "The accelerator's cycles are exact under the target's memory model. Area and the host's cycles " +
  `are modelled. Energy is an estimate, from: ${data.energySource}.`;
choose().then(() => byId("front").on("plotly_click", ({ points: [point] }) => {
  byId("design").selectedIndex = point.customdata;
  choose();
}));
