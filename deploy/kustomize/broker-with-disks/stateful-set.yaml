- {op: replace, path: /kind, value: StatefulSet}
- {op: remove, path: /spec/strategy}
- {op: add, path: /spec/serviceName, value: gazette-broker}
# After an outage, no pod may wait for one whose zone or volume is gone.
- {op: add, path: /spec/podManagementPolicy, value: Parallel}
# Pods are replaced in place, so all of them count towards the spread.
- {op: remove, path: /spec/template/spec/topologySpreadConstraints/0/matchLabelKeys}
- {op: add, path: /spec/template/spec/securityContext/fsGroup, value: 10001}
- {op: add, path: /spec/template/spec/securityContext/fsGroupChangePolicy, value: OnRootMismatch}
# Below the volume's root, which holds lost+found.
- {op: add, path: /spec/template/spec/containers/0/command/-, value: --broker.dir=/data/broker}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: {name: data, mountPath: /data}
- op: add
  path: /spec/volumeClaimTemplates
  value:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Gi}
