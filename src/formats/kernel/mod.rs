//! AMDGPU kernel objects and code objects.
