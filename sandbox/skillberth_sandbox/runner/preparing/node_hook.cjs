// Lets `require` and `import` find the packages of a command's skills. NODE_OPTIONS makes Node.js load it.
// A skill's folder is read-only, so it can have no node_modules, and `import` ignores NODE_PATH.
// Every start of Node.js waits for this file, so it requires a module only when it has a use for it.
"use strict";
const Module = module.constructor;

// The result ends with a slash. It is empty if the file does not exist.
function realPath(file) {
  try {
    return require("fs").realpathSync.native(file) + "/";
  } catch {
    return "";
  }
}

// A plain `npm install` puts packages in the working folder, which may have been deleted.
function localFolder() {
  try {
    return process.cwd() + "/node_modules";
  } catch {
    return "";
  }
}

// Each skill is a pair of its own folder and its packages' folder. It holds a place that lies in either.
function skillThatHolds(places, skills) {
  const realFolders = skills.map((skill) => skill.filter(Boolean).map(realPath).filter(Boolean));
  for (const place of places.filter(Boolean).map(realPath)) {
    const index = realFolders.findIndex((own) => own.some((folder) => place.startsWith(folder)));
    if (index >= 0) return skills[index];
  }
}

// The skill that holds the script, or else the working folder, has its pins first. Other skills' come last.
function searchFolders() {
  const skills = (process.env.SKILLBERTH_NODE_PACKAGES || "").split("\n").map((line) => line.split("\t"));
  const all = skills.map((skill) => skill[1]).filter(Boolean);
  const orderMatters = skills.length > 1 && all.length > 0;
  const owner = orderMatters && skillThatHolds([process.argv[1], "."], skills);
  const shared = (process.env.NODE_PATH || "").split(":").filter((folder) => !all.includes(folder));
  return [...new Set([...(owner ? [owner[1]] : all), localFolder(), ...shared, ...all])].filter(Boolean);
}

const folders = searchFolders();
const inherited = process.env.NODE_PATH;
process.env.NODE_PATH = folders.join(":");
Module._initPaths();
if (inherited === undefined) delete process.env.NODE_PATH;
else process.env.NODE_PATH = inherited;

// `import` finds a folder's packages if it is told that the importing script lies beside that folder.
const parentURLs = () => folders.filter(realPath).map((folder) => require("url").pathToFileURL(`${folder}/../script.js`).href);
const isMissing = (error) => error.code === "ERR_MODULE_NOT_FOUND";

function resolve(specifier, context, next) {
  try {
    return next(specifier, context);
  } catch (error) {
    if (!isMissing(error) || /^[./#]|:/.test(specifier)) throw error;
    for (const parentURL of parentURLs()) {
      try {
        return next(specifier, { ...context, parentURL });
      } catch (other) {
        if (!isMissing(other)) throw other;
      }
    }
    throw error;
  }
}

if (Module.registerHooks) {
  Module.registerHooks({ resolve });
} else if (require("module").register && require("worker_threads").isMainThread) {
  // Before Node.js 22.15, a hook is asynchronous and runs in a thread of its own.
  // `Module` gains its `register` only when "module" is required.
  const source = `const parentURLs = () => ${JSON.stringify(parentURLs())}, isMissing = ${isMissing};
    export async ${String(resolve).replaceAll("return next", "return await next")}`;
  Module.register(`data:text/javascript,${encodeURIComponent(source)}`);
}
