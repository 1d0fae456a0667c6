// The map: the pages laid end to end and wrapped into rows. An *offset* is a place in that line.
// Each column of pixels is filled in proportion to its bytes, so holes show at any zoom.
{
  const canvas = byId("map");
  const mostRows = 16;
  const rowHeight = 20;
  const rowPitch = 24;
  const pages = snapshot.pages.rows;
  const blocks = snapshot.blocks.rows;
  const holes = snapshot.free_ranges.rows;

  // The pieces, which are the blocks and the holes by address, cover the pages exactly.
  const pieces = [];
  for (let block = 0, hole = 0; block < blocks.length || hole < holes.length;) {
    const isBlock = (blocks[block]?.[0] ?? Infinity) < (holes[hole]?.[0] ?? Infinity);
    pieces.push(isBlock ? blocks[block++] : holes[hole++]);
  }
  const stateOf = (piece) => (typeof piece[2] === "string" ? freeStates[piece[2]] : null);
  const offsetsOf = (ranges) => {
    const offsets = new Float64Array(ranges.length + 1);
    ranges.forEach(([, size], index) => { offsets[index + 1] = offsets[index] + size; });
    return offsets;
  };
  const pieceOffsets = offsetsOf(pieces);
  const pageOffsets = offsetsOf(pages);

  const indexAt = (offsets, offset) => {
    let low = 0;
    for (let high = offsets.length - 1; low < high;) {
      const middle = (low + high + 1) >> 1;
      if (offsets[middle] <= offset) low = middle;
      else high = middle - 1;
    }
    return low;
  };

  const fewestRowBytes = 4096;
  const wholeRowBytes = Math.max(fewestRowBytes, 2 ** Math.ceil(Math.log2(reserved / mostRows)));
  let rowBytes = wholeRowBytes;
  let firstRow = 0;
  const allRows = () => Math.ceil(reserved / rowBytes);
  const shownRows = () => Math.min(mostRows, allRows());
  const pixelBytes = () => rowBytes / canvas.clientWidth;
  const offsetAt = (x, row) => (firstRow + row) * rowBytes + x * pixelBytes();

  const paintColumns = (context, row) => {
    const sums = new Float64Array(colours.length);
    const width = canvas.clientWidth;
    const step = pixelBytes();
    const start = offsetAt(0, row);
    let index = indexAt(pieceOffsets, start);
    for (let x = 0; x < width && index < pieces.length; ++x) {
      const from = start + x * step;
      const to = from + step;
      sums.fill(0);
      for (; index < pieces.length; ++index) {
        const end = pieceOffsets[index + 1];
        const ink = stateOf(pieces[index])?.ink ?? inkOfLabel(pieces[index][4]);
        sums[ink] += Math.min(end, to) - Math.max(pieceOffsets[index], from);
        if (end > to) break;
      }
      let bottom = row * rowPitch + rowHeight;
      sums.forEach((bytes, ink) => {
        if (bytes <= 0) return;
        // One small block in a page is what keeps it, so it must not vanish.
        const height = Math.max(rowHeight * bytes / step, ink <= otherInk ? 3 : 0);
        const top = Math.max(row * rowPitch, bottom - height);
        context.fillStyle = colours[ink];
        context.fillRect(x, top, 1, bottom - top);
        bottom = top;
      });
    }
  };

  // Marks where ranges begin, if they and the one before are wide enough to be told apart.
  const paintEdges = (context, row, offsets, height) => {
    const start = offsetAt(0, row);
    const step = pixelBytes();
    for (let i = indexAt(offsets, start); i + 1 < offsets.length; ++i) {
      if (offsets[i] >= start + rowBytes) break;
      const before = i === 0 ? Infinity : offsets[i] - offsets[i - 1];
      const narrowest = Math.min(before, offsets[i + 1] - offsets[i]);
      if (offsets[i] < start || narrowest < 5 * step) continue;
      context.fillRect(Math.floor((offsets[i] - start) / step), row * rowPitch, 1, height);
    }
  };

  const paint = () => {
    const lastRow = allRows() - shownRows();
    firstRow = Math.max(0, Math.min(firstRow, lastRow));
    const context = surface(canvas, shownRows() * rowPitch);
    for (let row = 0; row < shownRows(); ++row) {
      paintColumns(context, row);
      context.fillStyle = "#fff9";
      paintEdges(context, row, pieceOffsets, rowHeight);
      context.fillStyle = "#1c2128";
      paintEdges(context, row, pageOffsets, rowHeight + 2);
    }
    Object.assign(byId("pan"), { max: lastRow, value: firstRow, hidden: lastRow === 0 });
    byId("zoom-out").disabled = byId("zoom-reset").disabled = rowBytes === wholeRowBytes;
    byId("scale").textContent = pages.length === 0 ? "The pool has none." :
      `${counted(pages.length, "page")}, between dark lines; ${readable(rowBytes)} a row. ` +
      "Hover for details, click to zoom.";
  };

  const zoom = (factor, offset) => {
    rowBytes = Math.max(fewestRowBytes, Math.min(wholeRowBytes, rowBytes / factor));
    firstRow = Math.floor(offset / rowBytes) - mostRows / 2;
    paint();
  };
  const middle = () => offsetAt(0, shownRows() / 2);
  canvas.addEventListener("click", (event) => {
    const [x, y] = pointIn(canvas, event);
    zoom(4, offsetAt(x, Math.floor(y / rowPitch)));
  });
  byId("zoom-out").addEventListener("click", () => zoom(1 / 4, middle()));
  byId("zoom-reset").addEventListener("click", () => zoom(0, 0));
  byId("pan").addEventListener("input", () => {
    firstRow = byId("pan").valueAsNumber;
    paint();
  });

  const streamName = (stream) => ["none", "legacy", "per-thread"][stream] ?? hex(stream);
  showTips(canvas, (x, y) => {
    const from = offsetAt(x, Math.floor(y / rowPitch));
    if (from < 0 || from >= reserved) return [];
    const first = indexAt(pieceOffsets, from);
    const last = indexAt(pieceOffsets, Math.ceil(from + pixelBytes()) - 1);
    const blocksUnder = pieces.slice(first, last + 1).filter((piece) => !stateOf(piece));
    const piece = blocksUnder[0] ?? pieces[first];
    const [address, size, bytes, stream, label, inGraph] = piece;
    const lines = stateOf(piece) ? [`Free: ${stateOf(piece).name}`, readable(size)] : [
      nameOf(snapshot.labels[label]),
      `${readable(bytes)} (${counted(bytes, "byte")})${inGraph ? ", held by a graph" : ""}`,
      `stream: ${streamName(stream)}`,
    ];
    const [, pageSize] = pages[indexAt(pageOffsets, from)];
    lines.push(`at ${hex(address)}, in a page of ${readable(pageSize)}`);
    if (blocksUnder.length > 1) {
      lines.push(`One of ${count(blocksUnder.length)} here: click to zoom.`);
    }
    return lines;
  });
  painters.push(paint);
  paint();
}
