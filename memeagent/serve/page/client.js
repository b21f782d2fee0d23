// Talking to the server, with its token if it has one.
"use strict";

const session = { token: storedToken() };

/** Browsers that block site data throw on any use of the storage. */
function storedToken(token) {
  try {
    if (token) sessionStorage.setItem("token", token);
    return sessionStorage.getItem("token");
  } catch {
    return token;
  }
}

function show(id, text) {
  byId(id).textContent = text ?? "";
  byId(id).hidden = !text;
}

function lock(locked) {
  byId("unlock").hidden = !locked;
  byId("main").hidden = locked;
  byId("wrong").hidden = !session.token;
  if (locked) byId("token").select();
}

async function call(path, options = {}) {
  const headers = session.token ? { Authorization: `Bearer ${session.token}` } : {};
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached. Check that it is still running.");
  });
  if (response.ok) return response;
  if (response.status === 401) lock(true);
  const problem = await response.json().catch(() => ({}));
  throw Object.assign(new Error(problem.error ?? `The server answered with status ${response.status}.`), problem);
}

function on(target, type, handle) {
  target.addEventListener(type, (event) => {
    event.preventDefault();
    handle(event);
  });
}

function onUnlock(connect) {
  on(byId("unlock"), "submit", () => {
    session.token = storedToken(byId("token").value.trim());
    connect();
  });
}
