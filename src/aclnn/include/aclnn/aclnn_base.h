/* The arguments of aclnn operators, on eaves.
 *
 * An operator has two phases. aclnnXGetWorkspaceSize checks its arguments, reads no tensor's
 * memory, and gives an executor with copies of all descriptors. aclnnX runs the executor once, and
 * destroys it. The workspace's size is always 0. */
#ifndef EAVES_ACLNN_BASE_H
#define EAVES_ACLNN_BASE_H

#include "acl/acl.h"

typedef int aclnnStatus;

typedef struct aclTensor aclTensor;
typedef struct aclScalar aclScalar;
typedef struct aclIntArray aclIntArray;
typedef struct aclFloatArray aclFloatArray;
typedef struct aclBoolArray aclBoolArray;
typedef struct aclTensorList aclTensorList;
typedef struct aclScalarList aclScalarList;
typedef struct aclOpExecutor aclOpExecutor;

/* Each of these copies what its arguments point to on the host, and gives null if it fails. */

/* `strides` and `offset` count elements; null strides are contiguous. The storage's sizes are not
 * used. The tensor does not own `data`. */
EAVES_ACL_API aclTensor* aclCreateTensor(const int64_t* dims, uint64_t rank, aclDataType dtype,
                                         const int64_t* strides, int64_t offset, aclFormat format,
                                         const int64_t* storage_dims, uint64_t storage_rank,
                                         void* data);
EAVES_ACL_API aclScalar* aclCreateScalar(const void* value, aclDataType dtype);
EAVES_ACL_API aclIntArray* aclCreateIntArray(const int64_t* values, uint64_t count);
EAVES_ACL_API aclFloatArray* aclCreateFloatArray(const float* values, uint64_t count);
EAVES_ACL_API aclBoolArray* aclCreateBoolArray(const bool* values, uint64_t count);
/* A list owns its items, and destroys them with itself. */
EAVES_ACL_API aclTensorList* aclCreateTensorList(const aclTensor* const* items, uint64_t count);
EAVES_ACL_API aclScalarList* aclCreateScalarList(const aclScalar* const* items, uint64_t count);

/* Destroying null does nothing. */

EAVES_ACL_API aclError aclDestroyTensor(const aclTensor* tensor);
EAVES_ACL_API aclError aclDestroyScalar(const aclScalar* scalar);
EAVES_ACL_API aclError aclDestroyIntArray(const aclIntArray* array);
EAVES_ACL_API aclError aclDestroyFloatArray(const aclFloatArray* array);
EAVES_ACL_API aclError aclDestroyBoolArray(const aclBoolArray* array);
EAVES_ACL_API aclError aclDestroyTensorList(const aclTensorList* list);
EAVES_ACL_API aclError aclDestroyScalarList(const aclScalarList* list);
/* For an executor that will not be launched. Unconfirmed: no known caller has it. */
EAVES_ACL_API aclError aclDestroyAclOpExecutor(aclOpExecutor* executor);

/* The bytes that a weight takes after aclnnTransMatmulWeight, which are those it took before. */
EAVES_ACL_API aclnnStatus aclnnCalculateMatmulWeightSizeV2(const aclIntArray* shape,
                                                           aclDataType dtype, size_t* bytes);

#endif
