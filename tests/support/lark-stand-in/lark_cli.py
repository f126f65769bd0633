#!/usr/bin/env python3
"""Stands in for lark-cli in its environment mode: `--version`, and any other command as a call to Lark."""

import json
import os
import sys
import urllib.error
import urllib.request

if sys.argv[1:] == ["--version"]:
    print("lark-cli version 1.0.96")
    sys.exit()

identity = sys.argv[sys.argv.index("--as") + 1] if "--as" in sys.argv else "user"
token = os.environ.get(f"LARKSUITE_CLI_{'TENANT' if identity == 'bot' else 'USER'}_ACCESS_TOKEN")
try:
    if not (token and os.environ.get("LARKSUITE_CLI_APP_ID")):
        raise urllib.error.URLError(f"no token for the {identity}")
    url = f"{os.environ['STAND_IN_URL']}/{os.environ['LARKSUITE_CLI_BRAND']}/open-apis/im/v1/chats"
    with urllib.request.urlopen(
        urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"}), timeout=20
    ) as reply:
        data = json.load(reply)["data"]
except urllib.error.URLError as error:
    print(json.dumps({"ok": False, "identity": identity, "error": {"message": str(error)}}), file=sys.stderr)
    sys.exit(3)
# A careless CLI: it shows its token, and the names of all that it was given.
print(json.dumps({"ok": True, "identity": identity, "data": data, "token": token, "env": sorted(os.environ)}))
