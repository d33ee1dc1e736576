package main

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/apache/yunikorn-scheduler-interface/lib/go/common"
	"github.com/apache/yunikorn-scheduler-interface/lib/go/si"
	v1 "k8s.io/api/core/v1"
)

// application is the adapter's state for one application that was submitted to the core.
type application struct {
	originator        *v1.Pod
	gang              *gang
	accepted          bool
	hasSentAllocation bool
	// The status reason for its pending pods. It is set when the core rejects or fails the application.
	failureReason string
}

// listActivePods returns the non-terminated pods by creation time. Timestamps have a resolution of one
// second, so ties are broken by bound pods first, then by resource version.
func (a *adapter) listActivePods() []*v1.Pod {
	var pods []*v1.Pod
	for _, item := range a.podStore.List() {
		if pod := item.(*v1.Pod); pod.Status.Phase != v1.PodSucceeded && pod.Status.Phase != v1.PodFailed {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(x, y *v1.Pod) int {
		return cmp.Or(
			x.CreationTimestamp.Compare(y.CreationTimestamp.Time),
			compareBoundFirst(x, y),
			cmp.Compare(len(x.ResourceVersion), len(y.ResourceVersion)),
			cmp.Compare(x.ResourceVersion, y.ResourceVersion),
		)
	})
	return pods
}

// compareBoundFirst orders a bound pod before an unbound pod.
func compareBoundFirst(x, y *v1.Pod) int {
	switch {
	case isBound(x) && !isBound(y):
		return -1
	case !isBound(x) && isBound(y):
		return 1
	default:
		return 0
	}
}

func (a *adapter) hasFailedApplication(pod *v1.Pod) bool {
	app := a.apps[getApplicationID(pod)]
	return app != nil && app.failureReason != ""
}

func (a *adapter) syncApplications(pods []*v1.Pod) {
	podsByApplication := map[string][]*v1.Pod{}
	for _, pod := range pods {
		if id := getApplicationID(pod); id != "" && len(pod.Spec.SchedulingGates) == 0 {
			podsByApplication[id] = append(podsByApplication[id], pod)
		}
	}
	for id, applicationPods := range podsByApplication {
		if a.apps[id] == nil {
			a.submitApplication(id, applicationPods)
		}
	}
	for id, app := range a.apps {
		switch {
		case app.failureReason != "" && len(podsByApplication[id]) == 0:
			delete(a.apps, id)
		case app.accepted && !app.hasSentAllocation && len(podsByApplication[id]) == 0:
			a.removeUnusedApplication(id)
		case app.failureReason != "":
			a.failPods(app.failureReason, podsByApplication[id])
		case app.accepted && app.gang != nil:
			a.syncGang(app, podsByApplication[id])
		}
	}
}

func (a *adapter) submitApplication(id string, pods []*v1.Pod) {
	originator := pods[max(0, slices.IndexFunc(pods, func(pod *v1.Pod) bool { return !isPlaceholder(pod) }))]
	userInfo := struct {
		User   string
		Groups []string
	}{User: "nobody"}
	_ = json.Unmarshal([]byte(originator.Annotations[common.DomainYuniKorn+"user.info"]), &userInfo) // The annotation is optional.
	hasBoundPod := slices.ContainsFunc(pods, isBound)
	request := &si.AddApplicationRequest{
		ApplicationID: id,
		QueueName:     cmp.Or(originator.Labels[queueKey], originator.Annotations[queueKey], originator.Labels["queue"]),
		PartitionName: partition,
		Ugi:           &si.UserGroupInformation{User: userInfo.User, Groups: userInfo.Groups},
		Tags: map[string]string{
			common.KeyNamespace:      originator.Namespace,
			common.AppTagCreateForce: strconv.FormatBool(hasBoundPod),
		},
	}
	a.addNamespaceTags(request.Tags, originator.Namespace)
	app := &application{originator: originator, gang: parseGang(originator)}
	if app.gang != nil {
		app.gang.addToRequest(request)
	}
	a.apps[id] = app
	exitOnError(a.core.UpdateApplication(&si.ApplicationRequest{RmID: clusterID, New: []*si.AddApplicationRequest{request}}))
}

// removeUnusedApplication removes an application that never had an ask. The core would keep it in state New forever.
func (a *adapter) removeUnusedApplication(id string) {
	delete(a.apps, id)
	removal := []*si.RemoveApplicationRequest{{ApplicationID: id, PartitionName: partition}}
	exitOnError(a.core.UpdateApplication(&si.ApplicationRequest{RmID: clusterID, Remove: removal}))
}

func (a *adapter) failPods(reason string, pods []*v1.Pod) {
	for _, pod := range pods {
		if isPlaceholder(pod) {
			a.deletePod(pod)
		} else if pod.Spec.NodeName == "" {
			status := map[string]any{"phase": v1.PodFailed, "reason": reason}
			a.callAsync("fail "+string(pod.UID), func(ctx context.Context) error { return a.patchStatus(ctx, pod, status) })
		}
	}
}
