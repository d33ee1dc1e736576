package main

import (
	"errors"
	"log"

	"github.com/apache/yunikorn-scheduler-interface/lib/go/si"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// The core's callbacks. They only update the adapter's state; the reconcile loop makes the API calls.

func (a *adapter) UpdateAllocation(response *si.AllocationResponse) error {
	a.updateState(func() {
		for _, allocation := range response.New {
			if t := a.tasks[types.UID(allocation.AllocationKey)]; t != nil {
				t.nodeName = allocation.NodeID
			}
		}
		for _, released := range response.Released {
			a.handleRelease(types.UID(released.AllocationKey), released.TerminationType)
		}
		for _, rejected := range response.RejectedAllocations {
			log.Printf("the core rejected %s: %s", rejected.AllocationKey, rejected.Reason)
			delete(a.tasks, types.UID(rejected.AllocationKey))
		}
	})
	return nil
}

func (a *adapter) handleRelease(uid types.UID, terminationType si.TerminationType) {
	t := a.tasks[uid]
	if t == nil {
		return
	}
	if terminationType == si.TerminationType_STOPPED_BY_RM {
		// The node was removed. Release the ask too, so that the reconcile loop sends the pod again.
		a.releaseTask(uid)
		return
	}
	t.terminationType = terminationType
	if app := a.apps[t.applicationID]; app != nil && app.gang != nil && terminationType == si.TerminationType_TIMEOUT {
		app.gang.timedOut = true
	}
}

func (a *adapter) UpdateApplication(response *si.ApplicationResponse) error {
	a.updateState(func() {
		for _, accepted := range response.Accepted {
			if app := a.apps[accepted.ApplicationID]; app != nil {
				app.accepted = true
			}
		}
		for _, rejected := range response.Rejected {
			if app := a.apps[rejected.ApplicationID]; app != nil {
				app.failureReason = "ApplicationRejected"
			}
		}
		for _, updated := range response.Updated {
			if app := a.apps[updated.ApplicationID]; app != nil && updated.State == "Failing" {
				app.failureReason = "ResourceReservationTimeout"
			} else if updated.State == "Completed" {
				delete(a.apps, updated.ApplicationID)
			}
		}
	})
	return nil
}

func (a *adapter) UpdateNode(response *si.NodeResponse) error {
	a.updateState(func() {
		for _, accepted := range response.Accepted {
			a.nodes[accepted.NodeID].accepted = true
		}
	})
	return nil
}

// Predicates checks node selectors, node affinity and taints. The core checks available resources.
func (a *adapter) Predicates(args *si.PredicatesArgs) error {
	stored, _ := a.podsByUID.Load(args.AllocationKey)
	pod, _ := stored.(*v1.Pod)
	apiNode := getFromStore[v1.Node](a.nodeStore, args.NodeID)
	if pod == nil || apiNode == nil {
		return errors.New("pod or node not found")
	}
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(apiNode); !matches {
		return errors.New("node(s) didn't match Pod's node affinity/selector")
	}
	blocksScheduling := func(taint *v1.Taint) bool { return taint.Effect != v1.TaintEffectPreferNoSchedule }
	if _, untolerated := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), apiNode.Spec.Taints, pod.Spec.Tolerations, blocksScheduling, false); untolerated {
		return errors.New("node(s) had untolerated taint")
	}
	return nil
}

// PreemptionPredicates adds no victims, since no constraint in Predicates depends on other pods.
func (a *adapter) PreemptionPredicates(args *si.PreemptionPredicatesArgs) *si.PreemptionPredicatesResponse {
	err := a.Predicates(&si.PredicatesArgs{AllocationKey: args.AllocationKey, NodeID: args.NodeID})
	return &si.PreemptionPredicatesResponse{Success: err == nil, Index: args.StartIndex}
}

func (a *adapter) SendEvent([]*si.EventRecord) {}

func (a *adapter) UpdateContainerSchedulingState(*si.UpdateContainerSchedulingStateRequest) {}
