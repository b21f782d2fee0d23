// Conversations, kept in the browser and shared by its tabs. Where it blocks storage, there is no history.
"use strict";

const KEPT = 30;
const otherTabs = new BroadcastChannel("history");

const promised = (request) =>
  new Promise((resolve, reject) => Object.assign(request, { onsuccess: () => resolve(request.result), onerror: reject }));

/** What `use` gives in one transaction, or null if that could not be completed. */
async function stored(use) {
  let database;
  try {
    const opening = indexedDB.open("memeagent", 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore("conversations", { keyPath: "id" });
    database = await promised(opening);
    const transaction = database.transaction("conversations", "readwrite");
    const ended = new Promise((oncomplete, onabort) => Object.assign(transaction, { oncomplete, onabort }));
    return (await Promise.all([use(transaction.objectStore("conversations")), ended]))[0];
  } catch {
    return null;
  } finally {
    database?.close();
  }
}

/** Newest first, since an id is the time at which its conversation began. */
const conversations = async () => (await stored((store) => promised(store.getAll())))?.reverse() ?? [];

async function forgetAll() {
  await stored((store) => promised(store.clear()));
  otherTabs.postMessage(null);
}

/** Stores a conversation, with the `added` turns after any that another tab has stored. Returns all its turns. */
async function remember({ id, source, picture, notice, choices, turns }, ...added) {
  const all = await stored(async (store) => {
    const before = (await promised(store.get(id)))?.turns ?? [];
    const known = before.length < turns.length ? turns : before;
    const record = { id, source, picture, notice, choices, turns: [...known, ...added] };
    store.put(record);
    for (const old of (await promised(store.getAllKeys())).slice(0, -KEPT)) store.delete(old);
    return record.turns;
  });
  otherTabs.postMessage(null);
  return all;
}

/** Reads a value that outlasts a reload of this tab, after storing it if one is given. */
function inThisTab(key, value) {
  try {
    if (value !== undefined) sessionStorage.setItem(key, JSON.stringify(value));
    return JSON.parse(sessionStorage.getItem(key));
  } catch {
    return null;
  }
}
