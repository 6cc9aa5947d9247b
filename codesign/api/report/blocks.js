// A design's block diagram.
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
