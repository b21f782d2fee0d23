// Conversations, kept in the browser. Where it blocks storage, there is no history.
"use strict";

const KEPT = 30;

const promised = (request) =>
  new Promise((resolve, reject) => Object.assign(request, { onsuccess: () => resolve(request.result), onerror: reject }));

async function stored(use) {
  let database;
  try {
    const opening = indexedDB.open("memeagent", 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore("conversations", { keyPath: "id" });
    database = await promised(opening);
    return await use(database.transaction("conversations", "readwrite").objectStore("conversations"));
  } catch {
    return [];
  } finally {
    database?.close();
  }
}

/** Newest first, since an id is the time at which its conversation began. */
const conversations = () => stored(async (store) => (await promised(store.getAll())).reverse());
const forgetAll = () => stored((store) => promised(store.clear()));
const remember = (conversation) =>
  stored(async (store) => {
    store.put(conversation);
    for (const id of (await promised(store.getAllKeys())).slice(0, -KEPT)) store.delete(id);
  });
