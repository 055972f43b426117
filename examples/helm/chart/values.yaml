image: docker.io/library/busybox:1.35
greeting: hello
start: exec httpd -f -p 8080 -h /page
