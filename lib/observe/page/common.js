// The data, the colours, and what the page's parts share. Labels reach the page only as text nodes.
const byId = (id) => document.getElementById(id);
const { snapshot, findings, groups, groupOfLabel } = JSON.parse(byId("data").textContent);
byId("data").remove();

// An ink is an index into these. The largest holders get the first ones, and no holder is red.
const holderColours = ["#3b76b8", "#e8962e", "#4a9f58", "#8e63b5", "#35aab0", "#9a6b4a", "#b5b335",
                       "#23466e", "#87b9e8", "#9bd18b"];
const colours = [...holderColours, "#8c959f", "#4b3a63", "#f7e3a1", "#eef1f4", "#ffc4c4"];
const otherInk = holderColours.length;
const freeStates = {
  graph: { ink: otherInk + 1, name: "held by graphs" },
  waiting: { ink: otherInk + 2, name: "waiting for the GPU" },
  idle: { ink: otherInk + 3, name: "idle" },
  stranded: { ink: otherInk + 4, name: "stranded in partly used pages" },
};
const reserved = snapshot.pages.rows.reduce((sum, [, size]) => sum + size, 0);

let picked = null;  // the index of a group, which alone keeps its colour
const painters = [];
const repaint = () => painters.forEach((paint) => paint());
addEventListener("resize", repaint);

const inkOfGroup = (group) => Math.min(group, otherInk);
function inkOfLabel(label) {
  const group = groupOfLabel[label];
  if (picked === null) return inkOfGroup(group);
  return group !== picked ? otherInk : group < otherInk ? group : 0;
}

const nameOf = (label) => label || "(no label)";
const count = (number) => number.toLocaleString("en-US");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const hex = (address) => `0x${address.toString(16)}`;

function readable(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  let unit = 0;
  for (; bytes >= 1024 && unit + 1 < units.length; ++unit) bytes /= 1024;
  return `${bytes.toFixed(unit === 0 ? 0 : 1)} ${units[unit]}`;
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function swatch(colour) {
  const made = element("span");
  made.className = "swatch";
  made.style.background = colour;
  return made;
}

// Clears a canvas, and returns a context that draws in CSS pixels.
function surface(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

function pointIn(canvas, event) {
  const box = canvas.getBoundingClientRect();
  return [Math.floor(event.clientX - box.left), Math.floor(event.clientY - box.top)];
}

// `describe` gives the lines for a point of the canvas; there may be none.
function showTips(canvas, describe) {
  const tip = byId("tip");
  canvas.addEventListener("mouseleave", () => { tip.hidden = true; });
  canvas.addEventListener("mousemove", (event) => {
    const lines = describe(...pointIn(canvas, event));
    tip.hidden = lines.length === 0;
    tip.textContent = lines.join("\n");
    tip.style.left = "0";
    const left = Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24);
    const below = event.clientY + 18;
    const fits = below + tip.offsetHeight < innerHeight;
    tip.style.left = `${Math.max(0, left)}px`;
    tip.style.top = `${fits ? below : event.clientY - tip.offsetHeight - 8}px`;
  });
}
