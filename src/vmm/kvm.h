#pragma once

#include "base/error.h"

/* Whether KVM can run a stock kernel here. That /dev/kvm opens proves little: some clouds back it with
 * PVM, which needs a patched guest. Takes a few seconds at most. */
int kvm_check(Error *err);
