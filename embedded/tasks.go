package main

import (
	"context"
	"encoding/json"
	"maps"

	"github.com/apache/yunikorn-scheduler-interface/lib/go/si"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// task is the state of a pod as last sent to the core, and the core's response.
type task struct {
	applicationID string
	requests      quantities
	// The node of the core's allocation.
	nodeName string
	// Why the core released it. The confirmation repeats this value once the pod is deleted.
	terminationType si.TerminationType
}

func (a *adapter) syncTasks(pods []*v1.Pod) {
	active := make(map[types.UID]bool, len(pods))
	// Bound pods are sent first, so that no ask can take their quota or node resources.
	recovering := false
	for _, pod := range pods {
		active[pod.UID] = true
		if registered := a.nodes[pod.Spec.NodeName]; registered != nil && !a.hasFailedApplication(pod) {
			app := a.apps[getApplicationID(pod)]
			if registered.accepted && (getApplicationID(pod) == "" || app != nil && app.accepted) {
				a.sendAllocation(pod)
			} else {
				recovering = true
			}
		}
	}
	for uid := range a.tasks {
		if !active[uid] {
			a.releaseTask(uid)
		}
	}
	for _, pod := range pods {
		if pod.Spec.NodeName == "" && !recovering && a.canSendAsk(pod) {
			a.sendAllocation(pod)
		}
		if t := a.tasks[pod.UID]; t != nil && t.terminationType != si.TerminationType_UNKNOWN_TERMINATION_TYPE {
			a.deletePod(pod)
		} else if t != nil && t.nodeName != "" && pod.Spec.NodeName == "" {
			a.bindPod(pod, t.nodeName)
		}
	}
}

func (a *adapter) canSendAsk(pod *v1.Pod) bool {
	app := a.apps[getApplicationID(pod)]
	ready := app != nil && app.accepted && app.failureReason == "" && len(pod.Spec.SchedulingGates) == 0
	return ready && (app.gang == nil || app.gang.started || isPlaceholder(pod))
}

// sendAllocation sends a pod to the core if it is new or its requests have changed.
func (a *adapter) sendAllocation(pod *v1.Pod) {
	t := a.tasks[pod.UID]
	requests := getPodRequests(pod)
	if t != nil && maps.Equal(t.requests, requests) {
		return
	}
	if t == nil {
		t = &task{applicationID: getApplicationID(pod)}
		a.tasks[pod.UID] = t
	}
	t.requests = requests
	if t.applicationID == "" {
		t.nodeName = pod.Spec.NodeName
	} else {
		a.apps[t.applicationID].hasSentAllocation = true
	}
	a.podsByUID.Store(string(pod.UID), pod)
	exitOnError(a.core.UpdateAllocation(&si.AllocationRequest{RmID: clusterID, Allocations: []*si.Allocation{a.newAllocation(pod, requests)}}))
}

func (a *adapter) releaseTask(uid types.UID) {
	t := a.tasks[uid]
	delete(a.tasks, uid)
	a.podsByUID.Delete(string(uid))
	if t.terminationType == si.TerminationType_UNKNOWN_TERMINATION_TYPE {
		t.terminationType = si.TerminationType_STOPPED_BY_RM
	}
	releases := []*si.AllocationRelease{{PartitionName: partition, ApplicationID: t.applicationID, AllocationKey: string(uid), TerminationType: t.terminationType}}
	exitOnError(a.core.UpdateAllocation(&si.AllocationRequest{RmID: clusterID, Releases: &si.AllocationReleasesRequest{AllocationsToRelease: releases}}))
}

func (a *adapter) bindPod(pod *v1.Pod, nodeName string) {
	binding := &v1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Target:     v1.ObjectReference{Kind: "Node", Name: nodeName},
	}
	if a.nodes[nodeName] != nil && pod.DeletionTimestamp == nil {
		a.callAsync("bind "+string(pod.UID), func(ctx context.Context) error {
			return a.client.CoreV1().Pods(pod.Namespace).Bind(ctx, binding, metav1.CreateOptions{})
		})
	}
}

func (a *adapter) deletePod(pod *v1.Pod) {
	if pod.DeletionTimestamp == nil {
		a.callAsync("delete "+string(pod.UID), func(ctx context.Context) error {
			return a.client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
		})
	}
}

func (a *adapter) patchStatus(ctx context.Context, pod *v1.Pod, status map[string]any) error {
	patch, err := json.Marshal(map[string]any{"status": status})
	if err == nil {
		_, err = a.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}
