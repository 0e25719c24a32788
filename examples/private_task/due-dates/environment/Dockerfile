ARG BASE_IMAGE=gradle:9.3.1-jdk17
FROM ${BASE_IMAGE}
# The task runs without a network, so all that the build needs goes into the image.
RUN test -e /usr/share/java/junit4.jar || (apt-get update && apt-get install -y --no-install-recommends junit4)
# The files of the commit before the fix, without the history that would give the fix away.
COPY project /project
WORKDIR /project
