#!/usr/bin/env bash
# Starts PostgreSQL from the official image's variables. Arguments go to the server.
set -euo pipefail

bin=$(echo /usr/lib/postgresql/*/bin)
export PGDATA=/var/lib/postgresql/data
if [[ ! -s $PGDATA/PG_VERSION ]]; then
  "$bin/initdb" --username "${POSTGRES_USER:-postgres}" --pwfile <(echo "$POSTGRES_PASSWORD")
  # As in the official image, the user gets a database of that name.
  [[ ${POSTGRES_USER:-postgres} == postgres ]] ||
    echo "CREATE DATABASE \"$POSTGRES_USER\"" | "$bin/postgres" --single postgres
  echo "host all all all scram-sha-256" >>"$PGDATA/pg_hba.conf"
fi
exec "$bin/postgres" -h '*' -k /tmp "$@"
