# Boots Linux in qemu, and reaches its web server through a forwarded port.
# It needs qemu-system-x86_64, cpio, a static busybox, and a kernel with its modules.
#
#   testrig run examples/qemu/suite.yaml \
#     --param kernel=/boot/vmlinuz-$(uname -r) --param modules=/lib/modules/$(uname -r)
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: initrd}
spec:
  agent:
    create: |
      ./make-initrd "$MODULES" > "${TMPDIR:-/tmp}/$TESTRIG_ID.cpio"
      testrig output path "${TMPDIR:-/tmp}/$TESTRIG_ID.cpio"
    destroy: rm -f "${TMPDIR:-/tmp}/$TESTRIG_ID.cpio"
    env: {MODULES: "${params.modules}"}
---
apiVersion: testrig.dev/v1
kind: Resource
metadata: {name: guest}
spec:
  agent:
    uses: qemu
    timeout: 3m
    configuration:
      kernel: ${params.kernel}
      initrd: ${initrd.path}
      kernelArgs: quiet
      memory: 256Mi
      forwardPorts: [80]
      readyPattern: ^guest is ready$
---
apiVersion: testrig.dev/v1
kind: Test
metadata: {name: answers}
spec:
  agent:
    script: busybox wget -Y off -q -O - "http://127.0.0.1:$PORT/uname" | grep '^Linux guest '
    env: {PORT: "${guest.ports.80}"}
    timeout: 1m
