// Live bytes over time. They are worked out backwards from the snapshot, since the history may have
// begun late. Each column of pixels shows the highest moment in it.
{
  const canvas = byId("history");
  const events = snapshot.history.rows;
  const height = 150;
  const axis = 18;
  // It ends at the last event, or a pool that has long been quiet would show a flat line.
  const start = events.at(0)?.[0];
  const end = events.at(-1)?.[0];
  const timeAt = (fraction) => start + (end - start) * fraction;
  const total = (bytesByInk) => bytesByInk.reduce((sum, bytes) => sum + Math.max(0, bytes), 0);
  const since = (time) => (end - start >= 1e9 ? `${((time - start) / 1e9).toFixed(2)} s`
                                              : `${((time - start) / 1e6).toFixed(2)} ms`);
  let columns = [];

  const measure = (width) => {
    const live = new Float64Array(otherInk + 1);
    for (const { label, bytes } of snapshot.holders) live[inkOfLabel(label)] += bytes;
    columns = new Array(width);
    for (let x = width - 1, next = events.length - 1; x >= 0; --x) {
      columns[x] = live.slice();
      for (; next >= 0 && events[next][0] >= timeAt(x / width); --next) {
        const [, , bytes, , label, isFree] = events[next];
        live[inkOfLabel(label)] += isFree ? bytes : -bytes;
        if (total(live) > total(columns[x])) columns[x] = live.slice();
      }
    }
  };

  const paint = () => {
    const context = surface(canvas, height + 2 * axis);
    const width = canvas.clientWidth;
    measure(width);
    const peak = Math.max(1, ...columns.map(total));
    columns.forEach((column, x) => {
      let bottom = axis + height;
      column.forEach((bytes, ink) => {
        const size = height * Math.max(0, bytes) / peak;
        context.fillStyle = colours[ink];
        context.fillRect(x, bottom -= size, 1, size);
      });
    });
    context.fillStyle = "#afb8c1";
    for (const y of [axis - 1, axis + height]) context.fillRect(0, y, width, 1);
    context.fillStyle = "#57606a";
    context.font = "12px system-ui, sans-serif";
    context.fillText(readable(peak), 0, axis - 5);
    context.fillText(since(start), 0, height + 2 * axis - 3);
    context.textAlign = "right";
    context.fillText(since(end), width, height + 2 * axis - 3);
  };

  const inkName = (ink) => (ink === otherInk ? "others" : nameOf(groups[picked ?? ink].name));
  if (events.length === 0) {
    canvas.hidden = true;
    byId("span").textContent = "There is no history. GPUBUF_DEBUG=history records one.";
  } else {
    byId("span").textContent = snapshot.dropped_events === 0 ?
      `${count(events.length)} allocations and frees.` :
      `The last ${count(events.length)} of ${count(events.length + snapshot.dropped_events)} ` +
      "allocations and frees.";
    showTips(canvas, (x) => (!columns[x] ? [] : [
      `${readable(total(columns[x]))}, at ${since(timeAt(x / columns.length))}`,
      ...[...columns[x].entries()].filter(([, bytes]) => bytes > 0)
        .map(([ink, bytes]) => `${inkName(ink)}: ${readable(bytes)}`),
    ]));
    painters.push(paint);
    paint();
  }
}
