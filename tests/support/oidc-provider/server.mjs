// Runs npm's oidc-provider for tests/support/oidc_provider.py, which documents the settings.
// The protocol is the library's. This file adds the pages, a protected resource, and the controls under /test.

import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { json, text } from "node:stream/consumers";

const { default: Provider } = await import(createRequire(`${process.argv[2]}/`).resolve("oidc-provider"));

const input = createInterface({ input: process.stdin });
input.on("close", () => process.exit());
const settings = JSON.parse((await once(input, "line"))[0]);
const requests = [];
const grants = [];
const held = [];

// The library's own pages load a font from the internet.
const page = (title, body = "") =>
  `<!doctype html><title>${title}</title><link rel="icon" href="data:,"><h1>${title}</h1>${body}`;
const deviceForm = (title, id) => (ctx, form) => {
  const buttons = `<button form="${id}">Continue</button><button form="${id}" name="abort" value="yes">Deny</button>`;
  ctx.body = page(title, form + buttons);
};
const ASKING = {
  login: page("Sign in", `<form method="post"><input name="login" aria-label="Login"><button>Continue</button></form>`),
  consent: page(
    "Allow access",
    `<form method="post"><button>Continue</button><button name="abort" value="yes">Deny</button></form>`,
  ),
};
const lifetime = (kind) => [kind, () => settings.lifetimes[kind] ?? 600];

function newProvider() {
  const kinds = "AccessToken AuthorizationCode DeviceCode Grant IdToken Interaction RefreshToken Session";
  const made = new Provider(url, {
    clients: settings.clients,
    jwks: { keys: [settings.key] },
    cookies: { keys: ["for tests only"] },
    scopes: ["openid", "offline_access", ...settings.scopes],
    claims: settings.claims,
    // Like most issuers, it puts the claims of the granted scopes into the ID token.
    conformIdTokenClaims: false,
    clockTolerance: 0,
    ttl: Object.fromEntries(kinds.split(" ").map(lifetime)),
    pkce: { required: () => settings.require_pkce },
    rotateRefreshToken: () => settings.rotate,
    issueRefreshToken: (ctx, client, code) =>
      client.grantTypeAllowed("refresh_token") && (settings.always_refresh || code.scopes.has("offline_access")),
    expiresWithSession: () => false,
    clientBasedCORS: (ctx, origin, client) => client.clientAuthMethod === "none",
    findAccount: (ctx, sub) => ({ accountId: sub, claims: () => ({ ...settings.accounts[sub], sub }) }),
    renderError: (ctx, out) => void (ctx.body = out),
    features: {
      devInteractions: { enabled: false },
      rpInitiatedLogout: { enabled: false },
      revocation: { enabled: settings.revocation, allowedPolicy: (ctx, client, token) => token.clientId === client.clientId },
      deviceFlow: {
        enabled: true,
        userCodeInputSource: (ctx, form, out, error) =>
          error ? void (ctx.body = page("Not signed in")) : deviceForm("Enter the code", "op.deviceInputForm")(ctx, form),
        userCodeConfirmSource: deviceForm("Confirm the device", "op.deviceConfirmForm"),
        successSource: (ctx) => void (ctx.body = page("Device signed in")),
      },
      resourceIndicators: {
        useGrantedResource: () => true,
        getResourceServerInfo: (ctx, audience) => ({
          audience,
          scope: settings.scopes.join(" "),
          accessTokenFormat: "jwt",
        }),
      },
    },
  });
  made.use(record);
  made.use(ownRoutes);
  made.on("server_error", (ctx, error) => console.error(error));
  return made;
}

async function record(ctx, next) {
  if (settings.down) return void (ctx.status = 503);
  await next();
  if (ctx.path.endsWith("/openid-configuration")) ctx.body = { ...ctx.body, ...settings.discovery };
  const given = { ...ctx.query, ...ctx.oidc?.body };
  requests.push({ path: ctx.path, given, status: ctx.status, answer: ctx.oidc?.route === "token" ? ctx.body : null });
  if (settings.hold && ctx.path === "/token") await new Promise((release) => held.push(release));
}

async function ownRoutes(ctx, next) {
  if (ctx.path.startsWith("/interaction/")) return interact(ctx);
  if (!ctx.path.startsWith("/resource")) return next();
  const token = await provider.AccessToken.find(ctx.get("Authorization").replace(/^(Bearer|token) /, ""));
  ctx.status = token ? 200 : 401;
  ctx.body = token ? { user: token.accountId, scope: token.scope ?? "" } : { error: "invalid_token" };
}

async function interact(ctx) {
  const { prompt, params, session, grantId } = await provider.interactionDetails(ctx.req, ctx.res);
  if (ctx.method === "GET") return void (ctx.body = ASKING[prompt.name]);
  const form = new URLSearchParams(await text(ctx.req));
  let result;
  if (form.has("abort")) result = { error: "access_denied", error_description: "The user said no" };
  else if (prompt.name === "login") result = { login: { accountId: form.get("login") } };
  else {
    const owner = { accountId: session.accountId, clientId: params.client_id };
    const grant = (grantId && (await provider.Grant.find(grantId))) || new provider.Grant(owner);
    const { missingOIDCScope = [], missingResourceScopes = {} } = prompt.details;
    if (missingOIDCScope.length) grant.addOIDCScope(missingOIDCScope.join(" "));
    for (const [name, scopes] of Object.entries(missingResourceScopes)) grant.addResourceScope(name, scopes.join(" "));
    result = { consent: { grantId: await grant.save() } };
    grants.push({ user: session.accountId, id: result.consent.grantId });
  }
  ctx.status = 303;
  ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, result));
}

const CONTROLS = {
  "/test/requests": () => requests,
  "/test/settings": (changed) => {
    Object.assign(settings, changed);
    if (changed.key || changed.clients) provider = newProvider();
    if (!settings.hold) held.splice(0).forEach((release) => release());
  },
  // A short lifetime would not do, because the library forgets a code within a second of its expiry.
  "/test/expire": async ({ code }) => {
    const { adapter } = provider.DeviceCode;
    await adapter.upsert(code, { ...(await adapter.find(code)), exp: 1 }, 600);
  },
  "/test/revoke": async ({ user }) => {
    for (const { id } of grants.filter((grant) => grant.user === user)) {
      await provider.AccessToken.revokeByGrantId(id);
      await provider.Grant.adapter.destroy(id);
    }
  },
};

async function answer(request, response) {
  const control = CONTROLS[request.url];
  if (!control) return provider.callback()(request, response);
  response.end(JSON.stringify((await control(await json(request))) ?? null));
}

const server = settings.tls ? https.createServer(settings.tls, answer) : http.createServer(answer);
await once(server.listen(settings.port, settings.host), "listening");
const url = `${settings.tls ? "https" : "http"}://${settings.name}:${server.address().port}`;
let provider = newProvider();
console.log(`listening ${server.address().port}`);
