# Reads the lines of `go test -json` and reports on them. Only the end of a CI log may be shown, so what matters most
# comes last: the logs that failed tests attached, then those tests' own words, then their names.
# It exits 1 if a test failed, was skipped or never ended, or if a package did not build.
def clip($lines): .[:$lines] + if length > $lines then ["    [\(length - $lines) more lines]"] else [] end;
def said: map(.Output // empty) | add // "" | split("\n")
  | map(select(test("^(=== |\\s*--- (PASS|FAIL|SKIP)|(PASS|FAIL|ok)\\b|\\s*$)") | not) | .[:300]);
# The rig prints the logs of motor, sshd and Nomad under such headings.
def attachment: test("^\\s+\\w+\\.go:\\d+: --- ");
# Splits a test's lines into its own and the attached.
def parts: reduce .[] as $line ({own: [], logs: [], into: "own"};
  if $line | test("^\\s+\\w+\\.go:\\d+: |^\\S") then .into = (if $line | attachment then "logs" else "own" end) else . end
  | .[.into] += [$line]);

# What is not JSON comes from scripts/test or from go itself.
[inputs | (fromjson? | objects) // {Package: "go test", Action: "build-output", Output: "\(.)\n"}]
| group_by([.Package // .ImportPath, .Test])
| map({
    name: ([(.[0].Package // .[0].ImportPath | sub("^github.com/cortexkit/ck-motor/"; "")), .[0].Test // empty] | join(" ")),
    test: (.[0].Test != null),
    verdict: ((map(.Action | select(IN("pass", "fail", "skip", "build-fail"))) | last) // if .[0].Test then "unfinished" else "pass" end),
    seconds: (map(.Elapsed // empty) | last // 0),
    events: .
  })
| map(select(.verdict != "pass" and (.test or .verdict != "skip")) | . + (.events | said | parts)) as $bad
# A panic or a timeout leaves many tests unfinished, and its words with one of them.
| ($bad | map(select(.own != [])) | sort_by(.own | any(test("^(panic|fatal error): ")) | not)) as $spoke
| (map(select(.name == "go test"))[] | .events | said[-20:][]),
  (map(select(.verdict == "pass" and (.test | not) and .seconds > 0) | "ok  \(.name) \(.seconds | ceil)s")[]),
  (map(select(.test and (.name | test(" .*/") | not))) | sort_by(-.seconds)[:8][] | "slow  \(.name) \(.seconds | ceil)s"),
  ($bad[:5][] | select(.logs != []) | "\n-- logs of \(.name)", .logs[-80:][]),
  ($spoke[:10][] | "\n-- \(.verdict): \(.name)", (.own | clip([12, 80 / ($spoke | length) | floor] | max))[]),
  "",
  ($bad | map("\(.verdict | ascii_upcase) \(.name)") | clip(20)[]),
  "\(map(select(.test and .verdict == "pass")) | length) passed, \($bad | map(select(.test)) | length) failed",
  if $bad != [] then "" | halt_error(1) else empty end
