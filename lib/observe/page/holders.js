// The totals, the findings and the table of holders.
{
  const { stats, split } = snapshot;
  const pool = snapshot.device === null ? "Pinned pool" : `Pool on device ${snapshot.device}`;
  document.title = `gpubuf: ${pool}`;
  byId("title").textContent = snapshot.asleep ? `${pool}, asleep` : pool;
  byId("totals").textContent = [
    `${readable(stats.live_bytes)} in ${counted(stats.live_blocks, "block")}`,
    `${readable(stats.reserved_bytes)} reserved`,
    stats.max_bytes === null ? "no limit" : `limit ${readable(stats.max_bytes)}`,
    `largest free block ${readable(stats.largest_free_block)}`,
    ...(snapshot.refused_bytes > 0 ?
      [`last ran out on a request of ${readable(snapshot.refused_bytes)}`] : []),
  ].join(" · ");
  byId("findings").append(...findings.map((finding) => element("li", finding)));

  const parts = [["live, with rounding", split.live_bytes, "#57606a"]];
  for (const [state, { ink, name }] of Object.entries(freeStates)) {
    parts.push([name, split[`${state}_bytes`], colours[ink]]);
  }
  for (const [name, bytes, colour] of parts) {
    const bar = byId("split-bar").appendChild(element("div"));
    bar.style.flex = bytes;
    bar.style.background = colour;
    byId("split").append(element("li", swatch(colour), element("b", readable(bytes)), ` ${name}`));
  }

  const hasHistory = snapshot.history.rows.length > 0;
  byId("change").hidden = !hasHistory;
  const changes = new Map();
  for (const [, , bytes, , label, isFree] of snapshot.history.rows) {
    const group = groupOfLabel[label];
    changes.set(group, (changes.get(group) ?? 0) + (isFree ? -bytes : bytes));
  }

  const row = (index) => {
    const group = groups[index];
    const name = element("td", swatch(colours[inkOfGroup(index)]), nameOf(group.name));
    if (group.labels > 1) name.append(` (${count(group.labels)} labels)`);
    const share = `${(100 * group.size / (reserved || 1)).toFixed(1)}%`;
    const cells = [readable(group.bytes), share, count(group.blocks), readable(group.stranded)];
    const change = changes.get(index) ?? 0;
    if (hasHistory) cells.push(["−", "", "+"][Math.sign(change) + 1] + readable(Math.abs(change)));
    const made = element("tr", name, ...cells.map((cell) => element("td", cell)));
    made.className = index === picked ? "picked" : "";
    made.addEventListener("click", () => {
      picked = picked === index ? null : index;
      repaint();
    });
    return made;
  };

  let shown = holderColours.length;
  const paint = () => {
    const wanted = byId("filter").value;
    const listed = [...groups.keys()].filter(
      (index) => (groups[index].blocks > 0 || changes.has(index)) &&
                 groups[index].name.includes(wanted));
    byId("holders").replaceChildren(...listed.slice(0, shown).map(row));
    byId("more").hidden = listed.length <= shown;
    byId("more").textContent = `Show more (${count(listed.length - shown)} left)`;
  };
  byId("filter").addEventListener("input", paint);
  byId("more").addEventListener("click", () => {
    shown += 200;
    paint();
  });
  painters.push(paint);
  paint();
}
