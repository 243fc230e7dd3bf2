/* An operator's CPU template. */
#include "fuzz.h"

#include "vmm/cpu_features.h"

static void check(const json_t *template, CpuRegisters registers) {
    _buf_ Buf features = {}, missing = {};
    const CpuRegisters before = registers;
    if (cpu_template_apply(template, &registers, &(Error){}) < 0) {
        assert(memcmp(&before, &registers, sizeof(registers)) == 0);
        return;
    }
    CpuRegisters again = registers;
    assert(cpu_template_apply(template, &again, NULL) == 0 && memcmp(&again, &registers, sizeof(again)) == 0);
    cpu_features_list(&registers, &features);
    cpu_features_missing(buf_str(&features), buf_str(&features), &missing);
    assert(buf_len(&missing) == 0);
}

static void fuzz(Str input) {
    json_auto_t *template = NULL;
    if (json_parse_object(input, &template, NULL) < 0)
        return;
    check(template, cpu_registers_x86());
    check(template, cpu_registers_arm());
}
