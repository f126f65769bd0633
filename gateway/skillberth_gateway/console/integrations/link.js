// The link that `lark-cli auth login` prints in a sandbox: /?connect=lark&scope=…&domain=a,b&recommend=true

/** The place in the console that an address asks for, or null if it is no such link to this console. */
export function larkPlace(address) {
  const [base, query = ""] = address.split("#")[0].split("?");
  const isOurs = [base, `${base}/`].includes(location.origin + location.pathname);
  const given = new URLSearchParams(query);
  return isOurs && given.get("connect") === "lark" ? `#/integrations?${given}` : null;
}

export function wantedBy(query) {
  const words = (name) => [
    ...new Set(
      query
        .getAll(name)
        .join(" ")
        .split(/[\s,]+/)
        .filter(Boolean),
    ),
  ];
  return {
    linked: query.get("connect") === "lark",
    scopes: words("scope"),
    domains: words("domain"),
    recommend: query.get("recommend") === "true",
  };
}
