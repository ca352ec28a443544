#!/bin/sh
# Three readings from a shell: sh curl.sh [http://HOST:PORT]
set -eu
# Otherwise curl would send even a request for localhost to http_proxy.
export no_proxy="*"
session="${1:-http://localhost:8050}/v1/sessions/lamp-curl"

call() {
  curl -sS --fail-with-body -H "Content-Type: application/json" --data-binary "$2" "$session/$1"
  echo
}

# The experiment file can be sent as it is.
curl -sS --fail-with-body -H "Content-Type: application/toml" \
  --data-binary "@$(dirname "$0")/lamp.toml" "$session/open_session"
echo

call suggest '{}'
# With a request id, a reading counts once, however often this script is run.
call observe '{"design": {"voltage": 1}, "responses": {"current": 25.2}, "request_id": "1"}'
call observe '{"design": {"voltage": 12}, "responses": {"current": 110.6}, "request_id": "2"}'
call observe '{"design": {"voltage": 4}, "responses": {"current": 57.9}, "request_id": "3"}'
