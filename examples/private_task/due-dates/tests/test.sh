#!/bin/bash
set -u
cp -r /tests/hidden/. src/test/java/
# Only results of this run may count.
rm -rf build/test-results
if gradle --offline test; then reward=1; else reward=0; fi
cp build/test-results/test/*.xml /logs/verifier/
echo "$reward" > /logs/verifier/reward.txt
