# shellcheck shell=sh disable=SC2154
# The functions that reproduce.sh calls. Every failure to do or to observe something ends in exit status 2.

# The scheduler keeps an application after its pods are gone, so each run needs new names.
id=repro-$(printf %05d $((($$ + $(date +1%H%M%S)) % 100000)))
selector=repro.example.com/test=$id
config_map=yunikorn-configs
scheduler_namespace=${YUNIKORN_NAMESPACE:-yunikorn}
scheduler_pod='' watch_pid='' config_state=unchanged policy_state=none revision=0 touch_count=0 exit_status=2 may_fail=''

fail() {
  # If standard error is a closed pipe, its trap would call this function without end.
  trap '' PIPE
  printf 'could not tell: %s\n' "$*" >&2
  exit 2
}

require() { "$@" || fail "this precondition is false: $*"; }

# Notes that this run differs from the one that showed the bug. It can still show the bug, but not its absence.
diverge() { divergence=${divergence:-$*}; }

call_kubectl() { kubectl --namespace "$id" --request-timeout=30s "$@"; }

run_kubectl() { call_kubectl "$@" >/dev/null 2>"$work/error" || fail "kubectl $*: $(cat "$work/error")"; }

wait_until() {
  attempts=100
  until "$@"; do
    attempts=$((attempts - 1))
    [ "$attempts" -gt 0 ] || fail "timed out waiting for: $*"
    sleep 0.2
  done
}

# Waits until the function $1 prints, for the pods that match $2, a count that satisfies the comparison $3 $4.
expect() {
  attempts=10
  until [ -n "$divergence" ] || test "$("$1" "$2")" "$3" "$4"; do
    attempts=$((attempts - 1))
    [ "$attempts" -gt 0 ] || diverge "$1 $2 is $("$1" "$2"), but was $4 in the run that showed the bug"
    sleep 0.5
    read_events
  done
}

# The scheduler.

find_scheduler_pod() {
  found=$(call_kubectl get pods --all-namespaces --selector component=yunikorn-scheduler \
    --field-selector status.phase=Running \
    -o 'jsonpath={range .items[*]}{.metadata.namespace}/{.metadata.name}{"\n"}{end}')
  [ "$(printf %s "$found" | grep -c /)" = 1 ] || return
  scheduler_namespace=${found%/*}
  scheduler_pod=${found#*/}
}

get_rest() {
  if [ -n "$YUNIKORN_URL" ]; then
    kubectl --kubeconfig /dev/null --server "$YUNIKORN_URL" --request-timeout=10s get --raw "/ws/v1/$1"
  else
    call_kubectl get --raw "/api/v1/namespaces/$scheduler_namespace/pods/$scheduler_pod:9080/proxy/ws/v1/$1"
  fi
}

get_start_time() { get_rest clusters 2>/dev/null | grep -o '"startTime":[0-9]*'; }

is_same_scheduler() { [ "$(get_start_time)" = "$start_time" ]; }

has_core_node() { get_rest "partition/default/node/$1" 2>/dev/null | grep -q '"schedulable":true'; }

lacks_core_node() { get_rest partition/default/nodes >"$work/nodes" && ! grep -q "\"nodeID\":\"$1\"" "$work/nodes"; }

# Appends the core's new events to a file, one on each line.
read_events() {
  get_rest "events/batch?start=$next_event" 2>/dev/null | tr '{' '\n' | grep '"timestampNano"' >"$work/batch"
  next_event=$((next_event + $(wc -l <"$work/batch")))
  cat "$work/batch" >>"$work/events"
}

# Counts the pods whose name matches $2 and for which the core had an event with the detail code $1.
count_pods_with_event() {
  sed -n 's/.*"eventChangeDetail":'"$1"',"referenceID":"\([^"]*\)".*/\1/p' "$work/events" >"$work/uids"
  awk -v pattern="^$2\$" '
    FILENAME ~ /uids$/ { uids[$1]; next }
    $1 ~ pattern && $5 in uids && !seen[$5]++ { count++ }
    END { print count + 0 }' "$work/uids" "$work/history"
}

count_asks() { count_pods_with_event 201 "$1"; }

count_evictions() { count_pods_with_event 501 "$1"; }

count_reservations() { count_pods_with_event 306 "$1"; }

count_binds() {
  awk -v pattern="^$1\$" '$1 ~ pattern && $2 != "-" && !seen[$5]++ { count++ } END { print count + 0 }' "$work/history"
}

has_restarted() { find_scheduler_pod && start_time=$(get_start_time); }

restart_scheduler() {
  [ -n "$scheduler_pod" ] || fail "kubectl cannot restart a scheduler outside the cluster"
  owner=$(call_kubectl -n "$scheduler_namespace" get pod "$scheduler_pod" -o 'jsonpath={.metadata.ownerReferences}')
  [ -n "$owner" ] || fail "no controller would replace the pod $scheduler_pod"
  read_events
  run_kubectl -n "$scheduler_namespace" delete pod "$scheduler_pod"
  wait_until has_restarted
  next_event=0
}

# Steps.

render_file() { sed "s/repro-0/$id/g" "$1" >"$work/input" || fail "cannot read $1"; }

create() {
  render_file "$1"
  run_kubectl create --validate=false -f "$work/input"
  if grep -q '^kind: Namespace' "$1"; then
    # The API server rejects pods until this exists. Its controller may have been faster.
    call_kubectl create serviceaccount default >/dev/null 2>&1
    start_kubelet
  fi
}

# Allocates as much as the cluster's own nodes have. See ballast.yaml.
create_ballast() {
  has_fact queue root maxResource.vcore || return 0
  sed "s/repro-0/$id/g; s/OTHER_VCORE/$(find_values queue root maxResource.vcore)/
    s/OTHER_MEMORY/$(find_values queue root maxResource.memory)/" ballast.yaml >"$work/input"
  run_kubectl --namespace default create --validate=false -f "$work/input"
  wait_until has_fact node "$id-ballast" allocated.vcore
}

has_revision() { get_rest config | grep -q "$id-$revision"; }

load_queues() {
  render_file "$1"
  revision=$((revision + 1))
  # The REST API returns unknown keys, which shows when the scheduler has accepted this version.
  call_kubectl -n "$scheduler_namespace" create configmap $config_map --from-file="queues.yaml=$work/input" \
    --from-literal="repro.revision=$id-$revision" --dry-run=client -o json >"$work/patch" || fail "cannot read $1"
  if [ "$config_state" = unchanged ] && [ ! -s "$work/original" ]; then
    run_kubectl -n "$scheduler_namespace" create -f "$work/patch"
    config_state=created
  else
    [ "$config_state" = created ] || config_state=patched
    run_kubectl -n "$scheduler_namespace" patch configmap $config_map --type=merge --patch-file "$work/patch"
  fi
  wait_until has_revision
}

# Sets `pod` to a pod whose name matches $1, preferring one that has a finalizer, and then one that is bound.
select_pod() {
  pod=$1
  case $1 in *'*') ;; *) return ;; esac
  pod=$(call_kubectl get pods --no-headers \
    -o 'custom-columns=:metadata.name,:metadata.finalizers,:spec.nodeName' |
    awk -v pattern="^$1\$" '$1 ~ pattern { print ($2 == "<none>") ($3 == "<none>"), $1 }' | sort | sed 's/.* //;q')
  [ -n "$pod" ] || fail "no pod matches $1"
}

delete_pod() {
  select_pod "$1"
  shift
  run_kubectl delete pod "$pod" --wait=false "$@"
}

delete_all_pods() { run_kubectl delete deployments,statefulsets,jobs,pods --all --wait=false; }

patch_pod() {
  select_pod "$1"
  run_kubectl patch pod "$pod" --type=merge --patch "$2"
}

touch_pod() {
  select_pod "$1"
  touch_count=$((touch_count + 1))
  run_kubectl annotate pod "$pod" --overwrite "touched=$touch_count"
}

finish_pod() {
  select_pod "$1"
  wait_until grep -q "^$pod [^ ]* Running" "$work/history"
  run_kubectl patch pod "$pod" --subresource=status --type=merge --patch '{"status": {"phase": "Succeeded"}}'
}

bind_pod() {
  select_pod "$1"
  printf '{"metadata": {"name": "%s"}, "target": {"kind": "Node", "name": "%s"}}' "$pod" "$2" >"$work/input"
  run_kubectl create --raw "/api/v1/namespaces/$id/pods/$pod/binding" -f "$work/input"
}

is_policy_active() { call_kubectl create configmap probe --dry-run=server 2>&1 | grep -q 'denied on purpose'; }

is_policy_inactive() { call_kubectl create configmap probe --dry-run=server >/dev/null 2>&1; }

count_denials() {
  call_kubectl get --raw /metrics | grep '^apiserver_validating_admission_policy_check_total' |
    awk -v policy="policy=\"$id\"" 'index($0, policy) && /"deny"/ { count += $NF } END { print count + 0 }'
}

deny_calls() {
  policy_state=armed
  create "$1"
  wait_until is_policy_active
  probe_count=$(count_denials)
}

remove_fired_policy() {
  if [ "$policy_state" = armed ] && [ "$(count_denials)" -gt "$probe_count" ]; then
    run_kubectl delete validatingadmissionpolicybinding "$id"
    wait_until is_policy_inactive
    policy_state=fired
  fi
}

# Starts a timer named $1 that expires with a timeout of $2 seconds.
start_timer() { { sleep "$2" && touch "$work/timer-$1"; } >/dev/null 2>&1 & }

check_timer() {
  [ ! -e "$work/timer-$1" ] || diverge "a step ended after the timeout that it should precede"
}

# Waits until neither a pod nor the core has changed for longer than two scheduling intervals.
settle() {
  previous_size=''
  attempts=30
  until read_events && size=$(cat "$work/history" "$work/events" | wc -c) && [ "$size" = "$previous_size" ]; do
    previous_size=$size
    attempts=$((attempts - 1))
    [ "$attempts" -gt 0 ] || { diverge "the scheduler was never idle" && break; }
    sleep "$idle_seconds"
  done
  remove_fired_policy
}

# The nodes have no kubelet, so this starts bound pods and ends terminating ones. It also logs each change of a pod.
run_kubelet() {
  while read -r name node phase grace uid; do
    printf '%s %s %s %s %s\n' "$name" "$node" "$phase" "$grace" "$uid" >>"$work/history"
    if [ "$grace" != - ] && [ "$grace" != 0 ]; then
      { sleep "$grace" && call_kubectl delete pod "$name" --force --wait=false; } &
    elif [ "$node" != - ] && [ "$phase" = Pending ]; then
      call_kubectl patch pod "$name" --subresource=status --type=json --patch '[
        {"op": "test", "path": "/status/phase", "value": "Pending"},
        {"op": "replace", "path": "/status/phase", "value": "Running"}]' &
    fi
  done
}

start_kubelet() {
  mkfifo "$work/watch" || fail "cannot create a pipe"
  kubectl --namespace "$id" get pods --watch -o 'go-template={{.metadata.name}} {{or .spec.nodeName "-"}}
{{- " "}}{{.status.phase}} {{if .metadata.deletionTimestamp}}{{.metadata.deletionGracePeriodSeconds}}{{else}}-{{end}}
{{- " "}}{{.metadata.uid}}
' >"$work/watch" &
  watch_pid=$!
  run_kubelet <"$work/watch" >/dev/null 2>&1 &
}

# Facts are lines of KIND NAME KEY VALUE.

derive_facts() {
  awk -v prefix="$id/" '
    FILENAME ~ /history$/ {
      if ($2 != "-" && !bound[$1]++) print "pod", $1, "wasBound", "true"
      if (!seen[$1]++ && !($1 in phases)) print "pod", $1, "deleted", "true"
      next
    }
    $1 == "pod" && $3 == "phase" { phases[$2] = $4 }
    $1 == "pod" && index($2, prefix) == 1 { $2 = substr($2, length(prefix) + 1) }
    $1 == "app" && $3 == "queue" { queues[$2] = $4 }
    $1 == "queue" && $3 == "exists" { types[$2] = "parent" }
    $1 == "queue" && $3 == "isLeaf" { types[$2] = "leaf" }
    NF { print }
    END {
      for (app in queues) {
        type = (queues[app] in types) ? types[queues[app]] : "missing"
        for (path in types) if (types[path] == "leaf" && index(queues[app], path ".") == 1) type = "under-leaf"
        print "app", app, "queueType", type
      }
    }' "$work/state" "$work/history"
}

read_facts() {
  {
    printf '{"apiVersion": "v1", "kind": "Snapshot", "metadata": {"name": "state", "namespace": "%s"}, "dump": ' "$id" &&
      get_rest fullstatedump && printf ', "pods": ' && call_kubectl get pods -o json && printf '}'
  } >"$work/snapshot" || fail "cannot read the scheduler's state or the pods"
  # kubectl evaluates the template, so that no JSON tool is needed.
  kubectl annotate --local -f "$work/snapshot" read=true -o go-template-file=facts.tmpl >"$work/state" ||
    fail "cannot evaluate facts.tmpl"
  derive_facts >"$work/facts" || fail "cannot derive the facts"
}

find_values() {
  awk -v kind="$1" -v pattern="^$2\$" -v key="$3" '$1 == kind && $2 ~ pattern && $3 == key { print $4 }' "$work/facts"
}

has_fact() {
  [ -n "$is_observed" ] || read_facts
  [ -n "$(find_values "$@")" ]
}

has_object() { grep -q "^$1 $2 " "$work/facts"; }

has_either_value() { [ "$(find_values "$1" "$2" "$3")" = "$4" ] || [ "$(find_values "$1" "$2" "$3")" = "$5" ]; }

# Conditions on the object $kind $name.

get_value() { find_values "$kind" "$name" "$1" | sed 1q; }
has() { [ -n "$(get_value "$1")" ]; }
lacks() { [ -z "$(get_value "$1")" ]; }
equals() { [ "$(get_value "$1")" = "$2" ]; }
lacks_value() { [ "$(get_value "$1")" != "$2" ]; }
differ() { [ "$(get_value "$1")" != "$(get_value "$2")" ]; }
exceeds() { has "$1" && has "$2" && [ "$(get_value "$1")" -gt "$(get_value "$2")" ]; }

# Whether fewer than $2 placeholders of the application $1 had been bound when this pod was.
is_bound_before_placeholders() {
  bound_count=$(awk -v pod="$name" -v prefix="tg-$1-" '
    $2 != "-" && $1 == pod { exit }
    $2 != "-" && index($1, prefix) == 1 && !seen[$1]++ { count++ }
    END { print count + 0 }' "$work/history")
  printf 'pod %s placeholdersBoundBefore %s\n' "$name" "$bound_count" >>"$work/facts"
  [ "$bound_count" -lt "$2" ]
}

# Waits $1 seconds for the scheduler to converge, and reads the facts. With $2, a failure of the scheduler is a fact.
observe() {
  may_fail=$2
  sleep "$1"
  remove_fired_policy
  [ "$policy_state" != armed ] || fail "the admission policy denied no call of the scheduler"
  kill -0 "$watch_pid" 2>/dev/null || fail "the watch on pods has ended"
  is_observed=true
  # One failed request is no evidence of a crash.
  if is_same_scheduler || { sleep 2 && is_same_scheduler; }; then
    read_facts
    echo 'scheduler yunikorn running true' >>"$work/facts"
  elif [ -n "$may_fail" ]; then
    run_kubectl get namespace "$id"
    echo 'scheduler yunikorn failure it has exited, has restarted or does not respond' >"$work/facts"
  else
    fail "the scheduler has exited, has restarted or does not respond"
  fi
}

# Prints the facts on $kind $name, or only those whose key starts with one of the arguments.
format_facts() {
  awk -v kind="$kind" -v name="$name" -v keys=" $* " '
    $1 == kind && $2 == name && $3 !~ /^(live|bound|pending|wasBound|resource.pods)$/ {
      split($3, parts, ".")
      key = $3
      $1 = $2 = $3 = ""
      sub(/^ +/, "")
      if (keys == "  " || index(keys, " " parts[1] " ")) text = text " " key "=" $0
    }
    END { print kind, name ":" (text ? text : keys == "  " ? " does not exist" : keys "is zero, false or empty") }' "$work/facts"
}

# Evaluates is_bug_present for each object of the kind $1 whose name matches $2, prints the result, and exits.
report() {
  kind=$1
  pattern=$2
  shift 2
  awk -v kind="$kind" -v pattern="^$pattern\$" '$1 == kind && $2 ~ pattern && !seen[$2]++ { print $2 }' \
    "$work/facts" >"$work/names" || fail "cannot read the facts"
  actual="no $kind matches $pattern"
  result=0
  while read -r name; do
    is_bug_present && result=1
    actual=$(format_facts "$@")
    [ "$result" = 0 ] || break
  done <"$work/names"
  printf 'expected: %s\nactual:   %s\n' "$expected" "$actual"
  [ "$result" = 1 ] || [ -z "$divergence" ] || fail "$divergence"
  if [ "$result" = 1 ]; then printf 'The bug is present: %s\n' "$summary"; else echo 'The bug is not present.'; fi
  exit_status=$result
  exit
}

# Set-up and cleanup.

restore_config_map() {
  if [ "$config_state" = created ]; then
    call_kubectl -n "$scheduler_namespace" delete configmap $config_map
  elif [ "$config_state" = patched ]; then
    data=$(sed 's/^found//' "$work/original")
    printf '[{"op": "add", "path": "/data", "value": %s}]' "${data:-null}" >"$work/restore.json"
    call_kubectl -n "$scheduler_namespace" patch configmap $config_map --type=json --patch-file "$work/restore.json"
  fi
}

delete_objects() {
  kinds=namespaces,priorityclasses,runtimeclasses,storageclasses,persistentvolumes
  [ "$policy_state" = none ] || kinds=validatingadmissionpolicybindings,validatingadmissionpolicies,$kinds
  # The namespace goes first, so that no controller can replace a pod.
  call_kubectl delete $kinds --selector "$selector" --wait=false || return
  call_kubectl delete pods --field-selector spec.nodeName= --force --wait=false
  call_kubectl delete pods --all --force --wait=false
  for pod in $(call_kubectl get pods -o name); do
    call_kubectl patch "$pod" --type=merge --patch '{"metadata": {"finalizers": null}}'
  done
  call_kubectl --namespace default delete pods --selector "$selector" --force --wait=false
  call_kubectl delete nodes --selector "$selector"
}

clean_up() {
  trap '' INT TERM HUP PIPE
  [ -z "$watch_pid" ] || kill "$watch_pid" 2>/dev/null
  if [ -n "$is_set_up" ] && ! delete_objects >"$work/cleanup.log" 2>&1; then
    cat "$work/cleanup.log" >&2
    echo "Could not delete all objects with the label $selector." >&2
  fi
  if restore_config_map >/dev/null; then
    rm -rf "$work"
  else
    echo "Could not restore the config map $config_map. The JSON patch that does is $work/restore.json." >&2
  fi
  exit "$exit_status"
}

set_up() {
  is_observed='' divergence='' is_set_up=''
  work=$(mktemp -d) || exit 2
  trap clean_up EXIT
  trap 'fail interrupted' INT TERM HUP PIPE
  touch "$work/history" "$work/events"
  command -v kubectl >/dev/null || fail "kubectl is not on PATH"
  other_pods=$(call_kubectl get pods --all-namespaces -o name \
    --field-selector spec.schedulerName=yunikorn,status.phase!=Succeeded,status.phase!=Failed) ||
    fail "cannot list the pods"
  [ -z "$other_pods" ] || fail "YuniKorn has other pods, whose queues this script would replace"
  [ -n "$YUNIKORN_URL" ] || find_scheduler_pod ||
    fail "expected one running pod with the label component=yunikorn-scheduler, or YUNIKORN_URL"
  call_kubectl -n "$scheduler_namespace" get configmap $config_map --ignore-not-found -o 'jsonpath=found{.data}' \
    >"$work/original" || fail "cannot read the config map $config_map"
  start_time=$(get_start_time) || fail "the scheduler's REST API does not respond"
  next_event=$(get_rest 'events/batch?count=1' | sed -n 's/.*"HighestID":\([0-9]*\).*/\1/p')
  [ -n "$next_event" ] || fail "the scheduler reports no events: see event.trackingEnabled"
  is_set_up=true
  # The default scheduling interval is 1 s.
  idle_seconds=2.2
  if get_rest config | grep -Eq 'service.schedulingInterval"?: ?"?[0-9]{1,2}ms'; then idle_seconds=0.4; fi
}
