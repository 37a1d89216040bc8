#!/usr/bin/env bash
# Builds the image, scores jobs on the Compose stack, and validates the Kubernetes manifests.
# The base images are stand-ins, so it needs Docker and root, and no registry.
set -euo pipefail
# shellcheck source=deploy/local/common.sh
. "$(dirname "$0")/../deploy/local/common.sh"
cd "$ROOT"

stand_in() {
  tests/images/stand-in.sh "$1" "juror-stand-in-$2:bookworm" >&2
  echo "juror-stand-in-$2:bookworm"
}
export RABBITMQ_IMAGE POSTGRES_IMAGE PROMETHEUS_IMAGE JUROR_IMAGE JUROR_PASSWORD
export JUROR_INTAKE_TOKEN JUROR_READ_TOKEN JUROR_REDACT_KEY
export RABBITMQ_PORT INTAKE_PORT PROMETHEUS_PORT
RABBITMQ_IMAGE=$(stand_in rabbitmq rabbitmq) POSTGRES_IMAGE=$(stand_in postgresql postgres)
PROMETHEUS_IMAGE=$(stand_in prometheus prometheus) JUROR_IMAGE=juror-under-test
JUROR_PASSWORD=p$RANDOM$RANDOM JUROR_REDACT_KEY=k$RANDOM$RANDOM
JUROR_INTAKE_TOKEN=i$RANDOM$RANDOM JUROR_READ_TOKEN=r$RANDOM$RANDOM
RABBITMQ_PORT=$(free_port) INTAKE_PORT=$(free_port) PROMETHEUS_PORT=$(free_port)

docker build --network none --file deploy/Dockerfile --tag "$JUROR_IMAGE" \
  --build-arg "BUILD_IMAGE=$(stand_in rust rust)" --build-arg "RUNTIME_IMAGE=$(stand_in debian debian)" .
[[ $(docker run --rm --network none --entrypoint id "$JUROR_IMAGE" -u) != 0 ]]

[[ -d $CACHE/deploy ]] || from_conda_forge "$CACHE/deploy" docker-compose kubernetes-client
PATH=$CACHE/deploy/bin:$PATH
compose() { docker-compose --project-name juror-under-test --file deploy/compose.yml "$@"; }
trap 'compose down --volumes' EXIT
compose up --detach --wait --no-build intake worker prometheus || { compose logs && exit 1; }

curl --fail-with-body --silent --header "Authorization: Bearer $JUROR_INTAKE_TOKEN" \
  --data-binary @examples/structured.jsonl "http://127.0.0.1:$INTAKE_PORT/v1/jobs"
shows() {
  curl --silent --data-urlencode "query=$1" "http://127.0.0.1:$PROMETHEUS_PORT/api/v1/query" | grep -q '"value"'
}
wait_until $$ 120 shows "sum(juror_results_total{status='scored'}) == $(wc -l <examples/structured.jsonl)"
wait_until $$ 60 shows 'sum(up) == 3 and sum(juror:workers_up) == 2'
compose exec -T intake juror doctor
compose stop worker intake
[[ $(compose ps --all --format '{{.ExitCode}}' worker intake | sort -u) == 0 ]]

kubectl kustomize deploy >"$CACHE/manifests.yaml"
# shellcheck disable=SC2016  # The inner shell expands them.
tests/with-python.sh tests/images/requirements.txt \
  sh -c '"${JUROR_TEST_PYTHON%/*}/kubernetes-validate" --strict "$0"' "$CACHE/manifests.yaml"
say "The image, Compose and the manifests passed."
