"""The labels, annotations and fields that tests put in manifests, as YuniKorn and Kubernetes document them."""

YK = "yunikorn.apache.org/"
ALLOW_PREEMPTION = YK + "allow-preemption"
APP_ID = YK + "app-id"
GANG_PARAMETERS = YK + "schedulingPolicyParameters"
QUEUE = YK + "queue"
TASK_GROUP_NAME = YK + "task-group-name"
TASK_GROUPS = YK + "task-groups"
USER_INFO = YK + "user.info"

HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
