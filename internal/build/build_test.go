package build

import (
	"os"
	"testing"
)

func TestOrder(t *testing.T) {
	oldestFirst := []Info{
		{Version: development, Stamp: 5},
		{Version: development, Stamp: 6},
		{Version: "v0.0.0-20270101000000-ffffffffffff"},
		{Version: "v0.0.0-20270101000000-ffffffffffff+dirty", Stamp: 1},
		{Version: "v0.0.0-20270102000000-aaaaaaaaaaaa"},
		{Version: "v0.9.0"},
		{Version: "v0.10.0-rc.1"},
		{Version: "v0.10.0"},
	}
	for i, a := range oldestFirst {
		for j, b := range oldestFirst {
			if got := a.NewerThan(b); got != (i > j) {
				t.Errorf("%v newer than %v: got %v", a, b, got)
			}
		}
	}
}

func TestAnUnversionedBuildIsStampedByItsFile(t *testing.T) {
	stat, err := os.Stat(os.Args[0])
	if err != nil {
		t.Fatal(err)
	}
	if got := Current(); got.Version != development || got.Stamp != stat.ModTime().Unix() {
		t.Errorf("got %+v for a file of %v", got, stat.ModTime())
	}
}
