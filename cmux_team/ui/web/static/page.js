// Keeps the page current, sends its forms, and keeps what is typed.

import { loadPage, parsePage, request, scrollToStart } from "./session.js";

const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const TYPED = "form[id] textarea, form[id] select, form[id] input:not([type]), textarea[form]";
const SILENCE_MS = 5000; // the server sends a tick each second
const CLOCK_MS = 15000; // a page with no live pane still has durations to bring up to date

// What is typed is stored by form and field, until that form has been sent.

const draftKey = (field) => `${field.form.getAttribute("id")} ${field.name}`;
const draftKeys = (formId) => Object.keys(sessionStorage).filter((key) => key.startsWith(`${formId} `));

function restoreDrafts(root) {
  for (const field of $$(TYPED, root)) field.value = sessionStorage.getItem(draftKey(field)) ?? field.value;
}

document.addEventListener("input", ({ target }) => {
  if (target.matches(TYPED)) sessionStorage.setItem(draftKey(target), target.value);
  if (target.type === "search") {
    history.replaceState(null, "", `?${new URLSearchParams(new FormData(target.form))}`);
    refresh();
  }
});

// Updating in place. A node that stays keeps its focus, its scroll position and its text.
// A confirmation that is open stays as the person read it.

const idOf = (node) => node.getAttribute?.("id");
const hasTypedText = (node) => node.querySelectorAll && $$("textarea", node).some((field) => field.value);

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!old.matches("[data-keep], .confirm[open], textarea, input[type=search]") && !old.isEqualNode(fresh)) {
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
      if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
      else old.removeAttribute(name);
    }
    updateChildren(old, fresh);
  }
}

function updateChildren(parent, fresh) {
  const withId = new Map([...parent.childNodes].filter(idOf).map((node) => [idOf(node), node]));
  const others = [...parent.childNodes].filter((node) => !idOf(node));
  const wanted = [...fresh.childNodes].map((node) => {
    const at = idOf(node) ? -1 : others.findIndex((other) => other.nodeName === node.nodeName);
    const old = at < 0 ? withId.get(idOf(node)) : others.splice(at, 1)[0];
    if (old) update(old, node);
    else if (node.querySelectorAll) restoreDrafts(node);
    return old ?? node;
  });
  const kept = new Set(wanted);
  for (const node of [...parent.childNodes].filter((each) => !kept.has(each))) {
    if (hasTypedText(node)) node.classList.add("gone");
    else node.remove();
  }
  const focused = document.activeElement;
  let position = parent.firstChild;
  for (const node of wanted) {
    while (position && !kept.has(position)) position = position.nextSibling;
    if (node === position) position = position.nextSibling;
    else parent.insertBefore(node, position);
  }
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

let isRefreshing = false;
let isOutdated = false;
let refreshedAt = Date.now();

async function refresh() {
  isOutdated = true;
  if (isRefreshing || $("main").dataset.refresh === "") return;
  isRefreshing = true;
  try {
    while (isOutdated) {
      isOutdated = false;
      const response = await request($("main").dataset.refresh ?? location.href);
      const page = await parsePage(response);
      if (!response.ok) return say($("#error", page)?.textContent ?? response.statusText, "bad");
      document.title = page.title;
      update(document.body, page.body);
    }
  } catch {
    $("#offline").hidden = false;
  } finally {
    isRefreshing = false;
    refreshedAt = Date.now();
  }
}

let connection;
let heardAt = 0;

// An `EventSource` could not send the token.
async function listen() {
  connection?.abort();
  if (document.hidden) return; // a browser allows only six connections to one server
  const { signal } = (connection = new AbortController());
  heardAt = Date.now();
  try {
    const response = await request("/events", { signal });
    if (!response.ok) return refresh(); // it was refused, and the page says why
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
      heardAt = Date.now();
      $("#offline").hidden = true;
      if (read.value.includes("change") || "ticks" in $("main").dataset || heardAt - refreshedAt > CLOCK_MS) refresh();
    }
  } catch {
    if (signal.aborted) return;
  }
  heardAt = 0;
}

function keepListening() {
  listen();
  document.addEventListener("visibilitychange", listen);
  setInterval(() => {
    if (document.hidden || Date.now() - heardAt < SILENCE_MS) return;
    $("#offline").hidden = false;
    listen();
  }, 1000);
}

// Forms.

let toastTimer;

function say(message, tone = "") {
  Object.assign($("#toast"), { textContent: message, className: tone, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").hidden = true), tone ? 12000 : 5000);
}

async function post(url, fields) {
  const response = await request(url, { method: "POST", body: fields });
  if (response.headers.get("Content-Type").includes("json")) return { ...(await response.json()), ok: response.ok };
  const page = await parsePage(response);
  return { message: ($("#error", page) ?? page.body).textContent };
}

document.addEventListener("submit", async (event) => {
  const { target: form, submitter } = event;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.ariaBusy === "true") return;
  form.ariaBusy = "true";
  const fields = new URLSearchParams(new FormData(form, submitter));
  for (const key of draftKeys(idOf(form))) {
    const name = key.slice(idOf(form).length + 1); // a comment in a folded file has no field yet
    if (!fields.has(name)) fields.set(name, sessionStorage.getItem(key));
  }
  const failure = { message: "The server did not answer, so this may not have arrived. Your text is kept." };
  const result = await post(submitter?.getAttribute("formaction") ?? form.action, fields).catch(() => failure);
  form.ariaBusy = "false";
  if (!result.ok) return say(result.message, "bad");
  for (const key of draftKeys(idOf(form))) sessionStorage.removeItem(key);
  form.reset();
  form.closest("details.confirm")?.removeAttribute("open");
  if (result.location) {
    sessionStorage.setItem("toast", result.message);
    location.assign(result.location);
  } else {
    say(result.message);
    refresh();
  }
});

// The diff: comments on lines, and files that load when they come into view.

let commentsForm;
const commentName = (line) => `comment:${line.dataset.line}:${line.closest("[data-path]").dataset.path}`;

function commentBox(line) {
  if (line.nextElementSibling?.matches("textarea")) return line.nextElementSibling;
  const box = Object.assign(document.createElement("textarea"), { name: commentName(line), rows: 2 });
  box.placeholder = box.ariaLabel = `Comment on line ${Math.abs(line.dataset.line)}`;
  box.setAttribute("form", commentsForm);
  box.value = sessionStorage.getItem(`${commentsForm} ${box.name}`) ?? "";
  box.addEventListener("blur", () => setTimeout(() => box.value || box.remove(), 200));
  line.after(box);
  return box;
}

function restoreComments(file) {
  for (const key of draftKeys(commentsForm).filter((each) => sessionStorage.getItem(each))) {
    const [, number, path] = key.match(/^\S+ comment:(-?\d+):(.*)$/s) ?? [];
    const line = path === file.dataset.path && $(`[data-line="${number}"]`, file);
    if (line) commentBox(line);
  }
}

document.addEventListener("click", ({ target }) => {
  if (commentsForm && target.matches(".line > i")) commentBox(target.parentElement).focus();
});

const comesIntoView = new IntersectionObserver(
  async (entries) => {
    for (const { target: code } of entries.filter((entry) => entry.isIntersecting)) {
      comesIntoView.unobserve(code);
      const response = await request(code.dataset.source).catch(() => null);
      const html = response?.ok && (await response.text());
      if (!html && !$(".line", code)) code.textContent = "This file could not be loaded. Load the page again.";
      if (!html || code.contains(document.activeElement)) continue;
      code.innerHTML = html;
      restoreComments(code.parentElement);
    }
  },
  { rootMargin: "600px" },
);

// Keys.

function moveBy(step) {
  const rows = $$("[data-row], details[open] .line[data-line]");
  const at = rows.indexOf(document.activeElement.closest("[data-row], .line"));
  const firstInView = () => rows.find((row) => row.getBoundingClientRect().top > 60);
  const row = at < 0 ? firstInView() : rows[at + step];
  if (row?.matches(".line")) row.tabIndex = -1;
  row?.focus();
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.isComposing) return;
  if (target.matches("input, textarea, select")) {
    if (key === "Escape") (target.previousElementSibling?.closest(".line") ?? target.closest("[data-row]"))?.focus();
    if (key === "Escape") target.blur();
    if (key === "Enter" && (event.ctrlKey || event.metaKey)) target.form.requestSubmit($("button", target.form));
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const shortcut = $$("[data-key]").find((each) => each.dataset.key === key);
  if (key === "j" || key === "k") moveBy(key === "j" ? 1 : -1);
  else if (key === "?") $("#keys").showModal();
  else if (key === "Enter" && commentsForm && target.matches(".line")) commentBox(target).focus();
  else if (key === "Enter" && target.matches(".need")) $("textarea, button, a", target)?.focus();
  else if (shortcut) shortcut.matches("a") ? shortcut.click() : shortcut.focus();
  else return;
  event.preventDefault();
});

if (await loadPage()) {
  commentsForm = $("[data-comments]")?.dataset.comments;
  restoreDrafts(document);
  if (commentsForm) $$("[data-path]").forEach(restoreComments);
  for (const code of $$("[data-source]")) comesIntoView.observe(code);
  if (sessionStorage.getItem("toast")) say(sessionStorage.getItem("toast"));
  sessionStorage.removeItem("toast");
  scrollToStart();
  keepListening();
}
