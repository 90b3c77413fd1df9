const links = JSON.parse(document.getElementById("links").textContent);
const [canvas, tip, choice] = ["map", "tip", "layer"].map((id) => document.getElementById(id));
const pen = canvas.getContext("2d");
const extent = [0, 1].map((i) => links.lines.flat().reduce((most, point) => Math.max(most, point[i]), 1));
const spans = links.lines.map((line) => Math.hypot(line.at(-1)[0] - line[0][0], line.at(-1)[1] - line[0][1]));
const typical = spans.sort((a, b) => a - b)[spans.length >> 1];
let view, width, hovered = -1;

function reset() {
  const [w, h] = [canvas.clientWidth, canvas.clientHeight];
  const scale = 0.94 * Math.min(w / extent[0], h / extent[1]);
  view = { scale, x: (w - scale * extent[0]) / 2, y: (h + scale * extent[1]) / 2 };
  draw();
}

// A link is drawn to its right, so that both directions of a street show.
function shifted(link, view, aside) {
  const line = links.lines[link];
  return line.map(([x, y], i) => {
    const [behind, ahead] = [line[i - 1] ?? line[i], line[i + 1] ?? line[i]];
    const [dx, dy] = [ahead[0] - behind[0], ahead[1] - behind[1]];
    const shift = aside / (Math.hypot(dx, dy) || 1);
    return [view.x + shift * dy + view.scale * x, view.y + shift * dx - view.scale * y];
  });
}

const onScreen = (link) => shifted(link, view, 0.6 * width);
const stroke = (chosen, colour, thickness) => strokeLines(pen, chosen.map(onScreen), colour, thickness);

function strokeLines(pen, lines, colour, thickness) {
  pen.beginPath();
  for (const [start, ...rest] of lines) {
    pen.moveTo(...start);
    for (const point of rest) pen.lineTo(...point);
  }
  Object.assign(pen, { strokeStyle: colour, lineWidth: thickness, lineCap: "round", lineJoin: "round" });
  pen.stroke();
}

function draw() {
  const { palette, shade, limits } = links.layers[choice.value];
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  width = Math.min(Math.max((typical * view.scale) / 10, 1.3), 6);
  const groups = palette.map(() => []);
  shade.forEach((level, link) => groups[level].push(link));
  for (const used of [false, true]) {
    pen.globalAlpha = used ? 1 : 0.25;
    groups.forEach((group, level) => stroke(group.filter((link) => links.trips[link] > 0 === used), palette[level], width));
  }
  if (hovered >= 0) stroke([hovered], "#e0261b", width + 2);
  document.getElementById("ramp").style.background = `linear-gradient(to right, ${palette})`;
  document.getElementById("low").textContent = limits[0];
  document.getElementById("high").textContent = limits[1];
}

function zoom(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  view = { scale: view.scale * factor, x: x + (view.x - x) * factor, y: y + (view.y - y) * factor };
  draw();
}

function nearest(px, py) {
  let [best, least] = [-1, 12];
  for (let link = 0; link < links.lines.length; link++) {
    const line = onScreen(link);
    for (let i = 1; i < line.length; i++) {
      const [[x, y], [u, v]] = [line[i - 1], line[i]];
      const along = ((px - x) * (u - x) + (py - y) * (v - y)) / ((u - x) ** 2 + (v - y) ** 2 || 1);
      const t = Math.min(Math.max(along, 0), 1);
      const distance = Math.hypot(x + t * (u - x) - px, y + t * (v - y) - py);
      if (distance < least) [best, least] = [link, distance];
    }
  }
  return best;
}

function hover(link, x, y) {
  tip.hidden = link < 0;
  if (link >= 0) {
    const [mean, lower, upper] = links.cost[link].map((value) => value.toFixed(2));
    tip.textContent = [
      `${links.name[link]} link ${links.id[link]}`.trim(),
      `cost ${mean} (90% interval ${lower} to ${upper})`,
      `driven in ${links.trips[link]} trips`,
    ].join("\n");
    tip.style.left = `${Math.max(Math.min(x + 14, canvas.clientWidth - tip.offsetWidth), 0)}px`;
    tip.style.top = `${y + 14}px`;
  }
  if (link !== hovered) {
    hovered = link;
    draw();
  }
}

canvas.onpointerdown = canvas.onpointermove = (event) => {
  if (!event.buttons || event.type === "pointerdown") {
    return hover(nearest(event.offsetX, event.offsetY), event.offsetX, event.offsetY);
  }
  tip.hidden = true;
  view.x += event.movementX;
  view.y += event.movementY;
  draw();
};
canvas.onmouseleave = () => hover(-1);
canvas.onwheel = (event) => {
  event.preventDefault();
  zoom(event.deltaY < 0 ? 1.25 : 0.8, event.offsetX, event.offsetY);
};
document.getElementById("closer").onclick = () => zoom(1.6);
document.getElementById("farther").onclick = () => zoom(1 / 1.6);
document.getElementById("whole").onclick = window.onresize = reset;
choice.onchange = draw;
reset();
