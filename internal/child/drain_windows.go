package child

import (
	"io"
	"os"
)

func drain(to io.Writer, pipe *os.File) error {
	_, err := io.Copy(to, pipe)
	return err
}
