package e2e

import (
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// TestThroughTheDaemon repeats the tests that need nothing of the service's own, such as attaching without a secret
// or editing the config of a running client. newWorld knows its subtests by their name.
func TestThroughTheDaemon(t *testing.T) {
	t.Parallel()
	tests := []func(*testing.T){
		TestCutLinkNeverRunsTwice, TestAJobWhoseSupervisorDiesIsUnknown, TestAJobSeesNothingOfTheAccountOrItsSession,
		TestTerminalRecordTellsWhatTheJobChanged, TestOddNamesArrive, TestBinaryFilesArrive, TestJobStartsInTheCallersDirectory,
		TestDirtySiblingBuilds, TestNestedRepositoryIsNamedOnce, TestOversizedCheckoutIsRefused, TestSecretsAndOtherBranchesStayHome,
		TestDamagedRepositoryIsRefused,
	}
	if testrig.Scale(t, "MOTOR_DAEMON_SUITE", 0) == 1 {
		tests = append(tests,
			TestARunnerThatDiesAroundTheReleaseLeavesATrueAnswer, TestLinkRunsJobsWhateverTheLoginShell,
			TestAToolOnThePathOnlyThroughProfileIsFound, TestMakeRebuildsOnlyWhatWasEdited, TestBackdatedEditReachesMake, TestPathsChangeKind,
			TestIgnoreRulesChangeBetweenRuns, TestSubmodulesAndLFSArriveAsOnDisk, TestJobSeesTheCheckoutAfterAnyEdits,
			TestGitGivesTheCallersAnswers, TestGitAgreesAfterAnyOperations, TestJobsGitChangesAreReportedAndUndone,
			TestGitStatusInAJobReadsNoFile, TestSameSizeEditsShowAroundTheSecondOfTheIndex, TestWorktreesInOneGitStateKeepTheirOwnIndexes,
			TestObjectsTravelOnce, TestPartialCloneIsNeverFetchedInto,
		)
	}
	for _, test := range tests {
		_, name, _ := strings.Cut(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name(), ".Test")
		t.Run(name, test)
	}
}
