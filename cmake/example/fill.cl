kernel void fill(global float *values, float value) { values[__builtin_amdgcn_workitem_id_x()] = value; }
