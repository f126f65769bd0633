# The broker with lark-cli, for amd64 and arm64. Build with this folder as the context.
# Without access to GitHub, put the release archive or the binary into staged/: see docs/integrations.md.
ARG BASE=localhost/skillberth/runtime:0.1.0

FROM ${BASE} AS fetch
USER 0
COPY . /build
ARG RELEASES=https://github.com/larksuite/cli/releases/download
RUN python /build/fetch.py "${RELEASES}" /build/staged /lark-cli

FROM ${BASE}
COPY --from=fetch /lark-cli /usr/local/bin/lark-cli
USER 10002
