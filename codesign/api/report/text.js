"use strict";
// What all the parts of the page share: its data, and figures and names as text.
// Names are the user's: they reach the page only as text nodes, or through `plain`.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const rows = data.designs.map((design) => design.row);
const isPipeline = (row) => row.style === "dataflow";
const [BLUE, ORANGE, GREEN, PURPLE, GREY] = ["#1f5fa8", "#c2410c", "#2f855a", "#7c4dbd", "#999999"];
const PALETTE = [BLUE, ORANGE, GREEN, PURPLE, "#b7791f", "#0e7490", "#be185d", "#4b5563"];
const precisions = [...new Set(rows.filter((row) => row.area).map((row) => row.precision))];
const isMixed = precisions.length > 1;
// The figures that a design leads with: its speed, what it takes of the part, and how well it computes.
const leading = (row) => ["latency_us", "samples_per_second", ...Object.entries(data.shares).map(([share, count]) => (row[share] === null ? count : share)), ...["accuracy", "error"].filter((column) => column in row)];
const CONFIG = { responsive: true, displaylogo: false, modeBarButtonsToRemove: ["select2d", "lasso2d", "sendChartToCloud"] };

const plain = (text) => String(text).replace(/[&<>]/g, (letter) => `&#${letter.charCodeAt(0)};`);
const shown = (value) => (typeof value === "number" ? value.toLocaleString("en", { maximumFractionDigits: 4 }) : String(value));
const threeFigures = (value) => value.toLocaleString("en", value >= 99.95 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
function duration(microseconds) {
  const [unit, size] = [["s", 1e6], ["ms", 1e3], ["us", 1]].find(([, each]) => microseconds >= each * 0.9995) ?? ["ns", 1e-3];
  return `${threeFigures(microseconds / size)} ${unit}`;
}
const titleOf = (column) => data.titles[column] ?? column;
function figure(row, column) {
  if (column === "latency_us") return duration(row[column]);
  if (column === "samples_per_second") return threeFigures(row[column]);
  if (column in data.shares) return percent(row[column]);
  return data.fractions.includes(column) ? `${(100 * row[column]).toFixed(1)}%` : shown(row[column]);
}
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

// Ticks at round numbers for a logarithmic axis, each with its unit. They are closer on a short one.
function logTicks(values, label = shown) {
  const powers = values.filter((value) => value > 0).map(Math.log10);
  const [low, high] = [powers.reduce((a, b) => Math.min(a, b), Infinity), powers.reduce((a, b) => Math.max(a, b), -Infinity)];
  const steps = high - low > 3.5 ? [1] : high - low > 1 ? [1, 2, 5] : [1, 1.5, 2, 3, 4, 5, 6, 8];
  const tickvals = [];
  for (let power = Math.floor(low) - 1; power <= high + 1; power++) tickvals.push(...steps.map((step) => step * 10 ** power));
  return { tickmode: "array", tickvals, ticktext: tickvals.map(label) };
}

function layout(height, xaxis, yaxis, more) {
  const margin = { l: 80, r: 34, t: 28, b: 46 };
  return { height, margin, xaxis, yaxis, hovermode: "closest", modebar: { orientation: "v" }, legend: { orientation: "h", y: 1, yanchor: "bottom" }, ...more };
}

// A table of objects. If it has an `onSort`, that is given the column whose heading is clicked.
function fillTable(table, columns, lines, onSort) {
  const isNumber = (name) => typeof lines[0]?.[name] === "number" || name === "share";
  table.replaceChildren();
  for (const own of [null, ...lines]) {
    const line = element("tr", "", table);
    for (const name of columns) {
      const cell = element(own ? "td" : "th", own ? shown(own[name] ?? "") : name, line);
      cell.className = isNumber(name) ? "number" : "";
      if (!own && onSort) cell.onclick = () => onSort(name);
    }
  }
}
