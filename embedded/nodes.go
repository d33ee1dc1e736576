package main

import (
	"maps"

	"github.com/apache/yunikorn-scheduler-interface/lib/go/common"
	"github.com/apache/yunikorn-scheduler-interface/lib/go/si"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// node is the state of a Node as last sent to the core.
type node struct {
	uid         types.UID
	capacity    quantities
	accepted    bool
	schedulable bool
}

func (a *adapter) sendNodeUpdate(name string, action si.NodeInfo_ActionFromRM, capacity *si.Resource) {
	info := &si.NodeInfo{
		NodeID:              name,
		Action:              action,
		Attributes:          map[string]string{common.HostName: name, common.NodePartition: partition},
		SchedulableResource: capacity,
	}
	exitOnError(a.core.UpdateNode(&si.NodeRequest{RmID: clusterID, Nodes: []*si.NodeInfo{info}}))
}

func (a *adapter) syncNodes() {
	for name, registered := range a.nodes {
		if apiNode := getFromStore[v1.Node](a.nodeStore, name); registered.accepted && (apiNode == nil || apiNode.UID != registered.uid) {
			// The core reports its own allocations as released, but not foreign allocations.
			for uid, t := range a.tasks {
				if t.applicationID == "" && t.nodeName == name {
					a.releaseTask(uid)
				}
			}
			a.sendNodeUpdate(name, si.NodeInfo_DECOMISSION, nil)
			delete(a.nodes, name)
		}
	}
	for _, item := range a.nodeStore.List() {
		apiNode := item.(*v1.Node)
		capacity := toQuantities(apiNode.Status.Allocatable)
		if registered := a.nodes[apiNode.Name]; registered == nil {
			a.nodes[apiNode.Name] = &node{uid: apiNode.UID, capacity: capacity}
			a.sendNodeUpdate(apiNode.Name, si.NodeInfo_CREATE_DRAIN, capacity.toResource())
		} else if !maps.Equal(registered.capacity, capacity) {
			registered.capacity = capacity
			a.sendNodeUpdate(apiNode.Name, si.NodeInfo_UPDATE, capacity.toResource())
		}
	}
}

// syncNodeSchedulability makes an uncordoned node schedulable once all its bound pods are recovered, and drains a cordoned one.
func (a *adapter) syncNodeSchedulability(pods []*v1.Pod) {
	recovering := map[string]bool{}
	for _, pod := range pods {
		if t := a.tasks[pod.UID]; (t == nil || t.nodeName == "") && !a.hasFailedApplication(pod) {
			recovering[pod.Spec.NodeName] = true
		}
	}
	for name, registered := range a.nodes {
		apiNode := getFromStore[v1.Node](a.nodeStore, name)
		schedulable := apiNode != nil && registered.accepted && !apiNode.Spec.Unschedulable && (registered.schedulable || !recovering[name])
		if schedulable && !registered.schedulable {
			a.sendNodeUpdate(name, si.NodeInfo_DRAIN_TO_SCHEDULABLE, nil)
		} else if registered.schedulable && !schedulable {
			a.sendNodeUpdate(name, si.NodeInfo_DRAIN_NODE, nil)
		}
		registered.schedulable = schedulable
	}
}
