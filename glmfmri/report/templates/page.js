// A heading sorts its table, and sorts it the other way the second time. Gaps stay at the bottom.
for (const heading of document.querySelectorAll(".sortable th")) {
  heading.tabIndex = 0;
  heading.onclick = () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const body = heading.closest("table").tBodies[0];
    const cell = (row) => row.cells[heading.cellIndex];
    const text = (row) => cell(row).textContent.replace(/^–$/, "");
    // Numbers sort as they were before rounding.
    const value = (row) => cell(row).dataset.value ?? text(row).replaceAll(",", "").replace("−", "-");
    const compare = (a, b) => Number.isNaN(value(a) - value(b))
      ? text(a).localeCompare(text(b), "en", { numeric: true }) : value(a) - value(b);
    body.append(...[...body.rows].sort((a, b) => !text(a) - !text(b) || sign * compare(a, b)));
  };
  clickOnKey(heading);
}

// A link to a folded section opens it, and so does printing.
for (const link of document.querySelectorAll("a[href^='#']")) {
  link.onclick = () => document.getElementById(link.hash.slice(1))?.setAttribute("open", "");
}

// A table that is too wide shrinks. On a screen it stays legible, and scrolls if that is not enough.
const PAPER = 670; // CSS pixels across A4, within its margins
function fitTables() {
  for (const table of document.querySelectorAll("table")) {
    Object.assign(table.style, { zoom: 1, width: "min-content" });
    const needed = table.offsetWidth + 8, room = table.parentElement.clientWidth;
    table.style.setProperty("--on-paper", Math.min(1, PAPER / needed));
    Object.assign(table.style, { zoom: Math.max(0.75, Math.min(1, room / needed)), width: "" });
  }
}
fitTables();
onresize = fitTables;
onbeforeprint = () => {
  for (const part of document.querySelectorAll("details")) part.open = true;
  fitTables();
};

// The picture is in the page, so it can be saved wherever the page has been sent.
for (const link of document.querySelectorAll(".png")) {
  Object.assign(link, { href: link.closest("figure").querySelector("img").src, hidden: false });
}

// Word processors paste the HTML, and spreadsheets and editors the plain text.
function copy(button, text, html) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    if (html) event.clipboardData.setData("text/html", html);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const isDone = document.execCommand("copy"); // unlike navigator.clipboard, it needs no HTTPS
  document.removeEventListener("copy", fill);
  button.dataset.label ??= button.textContent;
  button.textContent = isDone ? "Copied" : "Select it and copy by hand";
  setTimeout(() => (button.textContent = button.dataset.label), 1500);
}

// A spreadsheet would run a name that starts like a formula.
const asText = (cell) => cell.textContent.replace(/\s+/g, " ").trim().replace(/^[=+@-]/, "'$&");

for (const button of document.querySelectorAll(".table button")) {
  button.onclick = () => {
    const block = button.closest(".table"), table = document.createElement("table"), lines = [];
    const caption = block.querySelector(".caption span").textContent;
    if (caption) table.createCaption().textContent = caption;
    table.style.cssText = "border-collapse: collapse; border-top: 1px solid; border-bottom: 1px solid";
    for (const row of block.querySelector("table").rows) {
      const copied = table.insertRow();
      const values = [...row.cells].map((cell) => {
        const own = copied.appendChild(document.createElement(cell.tagName));
        own.textContent = asText(cell);
        own.style.cssText = `padding: 2px 6px; text-align: ${cell.matches(".number") ? "right" : "left"}`;
        if (cell.matches("th")) own.style.borderBottom = "1px solid";
        const isNumber = /^−?[\d.]+(e−?\d+)?$/.test(own.textContent);
        return isNumber ? own.textContent.replaceAll("−", "-") : own.textContent;
      });
      lines.push(values.join("\t"));
    }
    copy(button, [...lines, ...(caption ? ["", caption.replace(/^[=+@-]/, "'$&")] : [])].join("\n"), table.outerHTML);
  };
}

document.getElementById("copy-methods")?.addEventListener("click", ({ target }) => {
  const parts = [...document.querySelectorAll(".methods p, .references li")];
  copy(target, parts.map((part) => part.textContent).join("\n\n"));
});
