package contract

import "encoding/json"

// tagged is the member that tells the variants of an outcome or a record apart.
type tagged[Tag ~string] struct {
	Type Tag `json:"type"`
}

// MarshalJSON writes the tag and the one field, if any, that goes with it.
func (o Outcome) MarshalJSON() ([]byte, error) {
	variant := struct {
		Type   OutcomeType `json:"type"`
		Code   *int64      `json:"code,omitempty"`
		Signal *int32      `json:"signal,omitempty"`
		Reason *Reason     `json:"reason,omitempty"`
	}{Type: o.Type}
	switch o.Type {
	case Exit, WindowsExit:
		variant.Code = &o.Code
	case Signal:
		variant.Signal = &o.Signal
	case RefusedBeforeStart:
		variant.Reason = &o.Reason
	default:
	}
	return json.Marshal(variant)
}

type exitStatus[Code int32 | uint32] struct {
	Code Code `json:"code"`
}

// UnmarshalJSON keeps only the tag of an unknown outcome. A known one that
// lacks its field is an error, lest a damaged exit read as success.
func (o *Outcome) UnmarshalJSON(data []byte) error {
	tag, err := Decode[tagged[OutcomeType]](data)
	*o = Outcome{Type: tag.Type}
	switch tag.Type {
	case Exit:
		variant, err := Decode[exitStatus[int32]](data)
		o.Code = int64(variant.Code)
		return err
	case WindowsExit:
		variant, err := Decode[exitStatus[uint32]](data)
		o.Code = int64(variant.Code)
		return err
	case Signal:
		variant, err := Decode[struct {
			Signal int32 `json:"signal"`
		}](data)
		o.Signal = variant.Signal
		return err
	case RefusedBeforeStart:
		variant, err := Decode[struct {
			Reason Reason `json:"reason"`
		}](data)
		o.Reason = variant.Reason
		return err
	default:
		return err
	}
}
