{{/* A StatefulSet's name, plus a hash, must fit in a label of its pods. */}}
{{- define "staddle.checked" -}}
{{- if gt (len .) 52 }}{{ fail (printf "the name %q is longer than 52 characters: shorten the release's or the warehouse's" .) }}{{ end -}}
{{ . }}
{{- end }}

{{- define "staddle.coordinator" -}}
{{ include "staddle.checked" (printf "%s-coordinator" .Release.Name) }}
{{- end }}

{{- define "staddle.prefix" -}}
{{ .Release.Name }}-warehouse-
{{- end }}

{{/* Takes the root and a warehouse's name. The coordinator derives the same name from the prefix. */}}
{{- define "staddle.warehouse" -}}
{{ include "staddle.checked" (print (include "staddle.prefix" (first .)) (last . | replace "_" "-")) }}
{{- end }}

{{- define "staddle.domain" -}}
{{ include "staddle.coordinator" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "staddle.peers" -}}
{{- range $index := until (int .Values.coordinators.replicas) -}}
{{ if $index }},{{ end }}http://{{ include "staddle.coordinator" $ }}-{{ $index }}.{{ include "staddle.domain" $ }}:7439
{{- end -}}
{{- end }}

{{/* Takes the root and a component. These are also selectors, which cannot change, so they carry no version. */}}
{{- define "staddle.labels" -}}
app.kubernetes.io/name: staddle
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root and the role's values. */}}
{{- define "staddle.pod" -}}
# Or a Service named staddle would set STADDLE_PORT=tcp://..., which is a flag.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson (first .).Values.image.pullSecrets }}
nodeSelector: {{ toJson (last .).nodeSelector }}
tolerations: {{ toJson (last .).tolerations }}
{{- end }}

{{/* Takes the root, the role and its values. Ends in `env`, for the role to add to. */}}
{{- define "staddle.container" -}}
{{- $root := first . }}
{{- $values := $root.Values -}}
image: "{{ $values.image.repository }}:{{ $values.image.tag | default $root.Chart.AppVersion }}"
imagePullPolicy: {{ $values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{ toJson (last .).resources }}
volumeMounts:
  - {name: data, mountPath: /data}
  - {name: tmp, mountPath: /tmp}
  {{- if and $values.tls.secret (eq (index . 1) "coordinator") }}
  - {name: tls, mountPath: /tls, readOnly: true}
  {{- end }}
env:
  - name: POD_NAME
    valueFrom: {fieldRef: {fieldPath: metadata.name}}
  - {name: STADDLE_LISTEN, value: 0.0.0.0}
  - {name: STADDLE_TLS, value: "on"}
  - {name: STADDLE_DATA_DIR, value: /data}
  - {name: STADDLE_STORAGE, value: {{ quote $values.storage.url }}}
  - name: STADDLE_CLUSTER_SECRET
    valueFrom: {secretKeyRef: {name: {{ quote $values.secret }}, key: cluster-secret}}
  - {name: AWS_REGION, value: {{ quote $values.storage.region }}}
  {{- with $values.storage.endpoint }}
  - {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
  - {name: AWS_ALLOW_HTTP, value: {{ hasPrefix "http://" . | quote }}}
  {{- end }}
  {{- if $values.storage.cloudIdentity }}
  - {name: STADDLE_CLOUD_IDENTITY, value: "true"}
  {{- else }}
  - name: AWS_ACCESS_KEY_ID
    valueFrom: {secretKeyRef: {name: {{ quote $values.secret }}, key: access-key-id}}
  - name: AWS_SECRET_ACCESS_KEY
    valueFrom: {secretKeyRef: {name: {{ quote $values.secret }}, key: secret-access-key}}
  {{- end }}
  {{- range $name, $value := $values.env }}
  - {name: {{ quote $name }}, value: {{ quote $value }}}
  {{- end }}
{{- end }}
