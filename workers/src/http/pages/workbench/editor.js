// Puts the caret on the line that has a mistake. The page works without this.
const editor = document.querySelector("textarea[data-line]");
if (editor) {
  const line = Number(editor.dataset.line);
  const lines = editor.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((length, text) => length + text.length + 1, 0);
  editor.focus({ preventScroll: true });
  editor.setSelectionRange(start, start);
  editor.scrollTop = (line - 5) * parseFloat(getComputedStyle(editor).lineHeight);
}
