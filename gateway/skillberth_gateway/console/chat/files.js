// A thread's uploads and outputs. `thread` is the thread's route.

import { api, send, upload } from "../lib/api.js";
import { h, saveFile } from "../lib/dom.js";
import { size } from "../lib/format.js";
import { badge, button, note, paged, toast } from "../lib/widgets.js";

export const USER_DATA = "/mnt/user-data/";

const announced = new Set();
const uploaded = new WeakMap(); // The gateway's {path, size} of each File that it has taken.

/**
 * Gives the {path, size} of each file. A refused message keeps its attachments, so those that the thread
 * still has from an earlier try are not uploaded again.
 */
export async function uploadOnce(thread, files, signal) {
  const isRetry = files.some((file) => uploaded.has(file));
  const present = isRetry ? (await api.get(`${thread}/files?path=uploads`, { signal })).files : [];
  const isPresent = (stored) =>
    present.some((each) => each.path === stored?.path && each.size === stored.size);
  const fresh = files.filter((file) => !isPresent(uploaded.get(file)));
  if (fresh.length) {
    const reply = await upload(`${thread}/uploads?if_exists=rename`, "files", fresh, { signal });
    fresh.forEach((file, at) => uploaded.set(file, reply.files[at]));
  }
  return files.map((file) => uploaded.get(file));
}

export async function download(thread, path) {
  // The path is escaped as one segment, so that `..` in a model's link cannot lead the browser to another
  // route.
  const route = `${thread}/files/${encodeURIComponent(path.slice(1))}`;
  const response = await send("GET", route, undefined, { seconds: 900 });
  saveFile(await response.blob(), path.split("/").pop());
}

/** What the user should know of lost files, and of those that will be lost. */
function warningsOf(folders, files) {
  const reasons = new Set(files.map((file) => file.not_kept_because).filter(Boolean));
  const unkept = [...reasons].map((reason) => `Not kept: ${reason}. Download such files before the sandbox ends.`);
  const cut = folders.some((folder) => folder.truncated) && "There are more files than can be listed.";
  return [folders[0]?.notice, ...unkept, cut].filter(Boolean);
}

/** A narrow screen hides the panel, so each warning is also shown once by itself. */
function announce(thread, warnings) {
  for (const text of warnings) {
    if (!announced.has(`${thread} ${text}`)) toast(text, "warn");
    announced.add(`${thread} ${text}`);
  }
}

export async function fileList(thread, signal) {
  const listed = (folder) => api.get(`${thread}/files?path=${folder}`, { signal });
  const folders = thread ? await Promise.all(["outputs", "uploads"].map(listed)) : [];
  const files = folders.flatMap((folder) => folder.files);
  const warnings = warningsOf(folders, files);
  announce(thread, warnings);
  const notes = warnings.map((text) => note("warn", text));
  if (!files.length) return [...notes, h("p.hint", "What you attach and what the agent makes shows here.")];
  const row = ({ path, size: bytes, kept }) => {
    const name = h("span.clip", path.slice(USER_DATA.length).replace(/^outputs\//, ""));
    const save = button(name, () => download(thread, path), {
      style: "link",
      symbol: "download",
      title: path,
    });
    return h("li", save, !kept && badge("Not kept", "warn"), h("small", size(bytes ?? 0)));
  };
  const list = h("ul.rows");
  return [...notes, list, paged(list, files, row, 20)];
}
