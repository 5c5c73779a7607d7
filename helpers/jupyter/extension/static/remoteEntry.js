// A prebuilt JupyterLab extension. It imports nothing, and so needs no build.
(() => {
  const CPP = "text/x-c++src";
  const WIDGET = "application/vnd.jupyter.widget-view+json";
  // An excerpt brings its own light colours, since a notebook cannot rely on a style sheet.
  const DARK_EXCERPTS = `[data-jp-theme-light="false"] .jp-RenderedHTML > div:has(> small + pre) {
    filter: invert(0.9) hue-rotate(180deg);
  }`;

  // The language decides both the colours and what Ctrl+/ puts before a line.
  function editAsCpp(model, isCuda, usualType) {
    let wasCuda = false;
    const update = () => {
      if (isCuda()) {
        wasCuda = true;
        model.mimeType = CPP;
      } else if (wasCuda) {
        wasCuda = false;
        model.mimeType = usualType();
      }
    };
    model.mimeTypeChanged.connect(update); // JupyterLab sets it again whenever a kernel starts
    model.sharedModel.changed.connect(update);
    update();
  }

  // A widget ends with its kernel, and a saved one would open as an error message.
  function dropSavedSlider({ outputs }) {
    const stored = outputs.toJSON();
    if (!stored.some((output) => String(output.data?.["text/plain"]).startsWith("<Slider: "))) return;
    stored.forEach((output, place) => {
      const { [WIDGET]: widget, ...rest } = output.data ?? {};
      const data = { "text/plain": "Run this cell to get its slider.", ...rest };
      if (widget) outputs.set(place, { ...output, data });
    });
  }

  // JupyterLab draws cells when the browser is idle. A link to a heading waits at the top for all those above it, which
  // takes seconds while a kernel starts, and any scroll or click in that time cancels it. So draw them at once.
  function followLinksAtOnce(notebook) {
    const follow = notebook.setFragment.bind(notebook);
    notebook.setFragment = (fragment) => {
      // Private, with its time limit in ms. The public way, another windowingMode, raises errors once a notebook is open.
      notebook._runOnIdleTime?.(Infinity);
      return follow(fragment);
    };
  }

  function watchNotebook(panel, context) {
    followLinksAtOnce(panel.content);
    const seen = new WeakSet();
    const codeCells = () => [...context.model.cells].filter((cell) => cell.type === "code");
    const watchNewCells = () => {
      for (const cell of codeCells().filter((one) => !seen.has(one))) {
        seen.add(cell);
        editAsCpp(cell, () => /^\s*%%cuda\b/.test(cell.sharedModel.getSource()), () => panel.content.codeMimetype);
      }
    };
    context.model.cells.changed.connect(watchNewCells);
    watchNewCells();
    if (context.isReady) return; // a second view of an open notebook, whose sliders are alive
    context.ready.then(() => {
      const wasDirty = context.model.dirty;
      codeCells().forEach(dropSavedSlider);
      context.model.dirty = wasDirty;
    });
  }

  function watchFile(editor, context) {
    editAsCpp(context.model, () => /\.cuh?$/.test(context.path), () => context.model.mimeType);
  }

  const plugin = {
    id: "actlab:cuda",
    autoStart: true,
    activate({ docRegistry }) {
      document.head.append(Object.assign(document.createElement("style"), { textContent: DARK_EXCERPTS }));
      for (const [factory, watch] of [["Notebook", watchNotebook], ["Editor", watchFile]]) {
        docRegistry.addWidgetExtension(factory, {
          createNew(widget, context) {
            watch(widget, context);
            return { isDisposed: false, dispose() {} }; // the signals end with their models
          },
        });
      }
    },
  };
  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB.actlab = { init() {}, get: async () => () => ({ __esModule: true, default: plugin }) };
})();
